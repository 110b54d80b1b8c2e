import { useQuery } from "@apollo/client/react";
import { Link, useAddress } from "./address";
import { Failure } from "./Banner";
import { CapacityBars, StateBar } from "./Bars";
import { every } from "./client";
import { Choice, type Clusters, filterOf, Filters, inWords } from "./Filters";
import { explain } from "./format";
import { EndedJobsDocument, JobsDocument, type JobState } from "./generated/operations";
import { JobTable } from "./JobTable";
import { Gaps, Pager, useListVariables } from "./paging";

const STATES: JobState[] = ["SUBMITTED", "QUEUED", "HELD", "BLOCKED", "RUNNING", "SUSPENDED", "COMPLETING", "UNKNOWN"];

export function ActiveJobs({ clusters }: { clusters: Clusters }) {
  const variables = useListVariables("SUBMITTED_AT", "outcome");
  const { data, previousData, error } = useQuery(JobsDocument, { variables, ...every(5) });
  const jobs = (data ?? previousData)?.jobs;

  return (
    <>
      <Failure error={error} />
      {jobs && <Gaps {...jobs} />}
      <section aria-label="Capacity" className="clusters">
        {clusters.map((cluster) => (
          <CapacityBars key={cluster.id} {...cluster} />
        ))}
      </section>

      <section className="card" aria-busy={!data}>
        <h1>Active jobs</h1>
        <Filters clusters={clusters}>
          <Choice name="state" options={inWords("All states", STATES)} />
        </Filters>
        {jobs ? (
          <>
            <StateBar groups={jobs.groups} />
            <JobTable label="Active jobs" jobs={jobs.nodes} order={variables.order} />
            <Pager list={data?.jobs} offset={variables.offset} />
          </>
        ) : (
          !error && <p className="muted">Asking the clusters…</p>
        )}
      </section>
      <JustEnded />
    </>
  );
}

/** A job that ends leaves the list above and comes here, so the same search still finds it. */
function JustEnded() {
  const { search, cluster, mine } = useAddress();
  const wanted = { search, cluster, mine };
  const { data, previousData, error } = useQuery(EndedJobsDocument, {
    variables: { filter: filterOf(wanted), order: { field: "FINISHED_AT", direction: "DESC" }, first: 5, offset: 0 },
    ...every(5),
  });
  const ended = (data ?? previousData)?.jobHistory;
  return (
    <section className="card" aria-busy={!data}>
      <h2>Ended in the last 24 hours</h2>
      {ended?.nodes.length ? (
        <JobTable label="Ended jobs" jobs={ended.nodes} hasEnded />
      ) : (
        <p className="muted">{error?.message ?? (ended ? ended.complete && "None." : "Loading…")}</p>
      )}
      {ended?.sources.map(({ cluster, problem }) => problem && <p key={cluster.id}>{explain(problem)}</p>)}
      <p>
        {ended?.complete === false && "Some may be missing. "}
        <Link to={{ page: "history", ...wanted }}>See the whole history</Link>
      </p>
    </section>
  );
}
