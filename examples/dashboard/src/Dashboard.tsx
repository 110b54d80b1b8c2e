import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { Banner } from "./Banner";
import { CapacityBars, StateBar } from "./Bars";
import { every } from "./client";
import { Filters } from "./Filters";
import { count, explain } from "./format";
import { type JobFilter, type JobOrder, JobsDocument, type SiteQuery } from "./generated/operations";
import { JobTable } from "./JobTable";
import { SubmitDialog } from "./SubmitDialog";

const PAGE_SIZE = 20;

type View = { filter: JobFilter; order: JobOrder; offset: number };

export function Dashboard({ site: { viewer, clusters } }: { site: SiteQuery }) {
  const [view, setView] = useState<View>({
    filter: {},
    order: { field: "SUBMITTED_AT", direction: "DESC" },
    offset: 0,
  });
  const [openId, setOpenId] = useState<string | null>(null);
  const [isSubmitting, setSubmitting] = useState(false);
  const [notice, setNotice] = useState("");

  // The gateway filters, sorts and counts, so this costs the page the same for 100,000 jobs as for 20.
  const { data, previousData, error } = useQuery(JobsDocument, {
    variables: { ...view, first: PAGE_SIZE },
    ...every(5),
  });
  const jobs = (data ?? previousData)?.jobs;

  function show(change: Partial<View>) {
    setView((before) => ({ ...before, offset: 0, ...change }));
    setOpenId(null);
  }

  return (
    <main>
      <header>
        <h1>Active jobs</h1>
        <span role="status">{notice}</span>
        <span className="muted">{viewer.user}</span>
        {viewer.scopes.some((scope) => scope === "WRITE" || scope === "ADMIN") && (
          <button className="primary" onClick={() => setSubmitting(true)}>
            Submit a job
          </button>
        )}
      </header>

      {error && <Banner title="This page is out of date.">{error.message}</Banner>}
      {jobs?.sources.map(
        ({ cluster, problem }) =>
          problem && (
            <Banner key={cluster.id} title={`Jobs of ${cluster.title} are missing.`}>
              {explain(problem)}
            </Banner>
          ),
      )}

      <section aria-label="Capacity" className="clusters">
        {clusters.map((cluster) => (
          <CapacityBars key={cluster.id} {...cluster} />
        ))}
      </section>

      <section aria-label="Jobs" className="card" aria-busy={!data && !error}>
        <Filters clusters={clusters} filter={view.filter} onChange={(filter) => show({ filter })} />
        {jobs ? (
          <>
            <StateBar groups={jobs.groups} />
            <JobTable
              jobs={jobs.nodes}
              order={view.order}
              onSort={(order) => show({ order })}
              openId={openId}
              onOpen={setOpenId}
            />
            <nav aria-label="Pages">
              <span className="muted">
                {jobs.nodes.length ? `${count(view.offset + 1)}–${count(view.offset + jobs.nodes.length)}` : "None"} of{" "}
                {count(jobs.totalCount)}
                {!jobs.complete && " known"}
              </span>
              <button disabled={view.offset === 0} onClick={() => show({ offset: view.offset - PAGE_SIZE })}>
                Previous
              </button>
              <button
                disabled={view.offset + PAGE_SIZE >= jobs.totalCount}
                onClick={() => show({ offset: view.offset + PAGE_SIZE })}
              >
                Next
              </button>
            </nav>
          </>
        ) : (
          !error && <p className="muted">Asking the clusters…</p>
        )}
      </section>

      {isSubmitting && (
        <SubmitDialog
          clusters={clusters}
          onClose={() => setSubmitting(false)}
          onAccepted={(id, messages) => {
            setOpenId(id);
            setNotice([`Submitted ${id}.`, ...messages].join(" "));
          }}
        />
      )}
    </main>
  );
}
