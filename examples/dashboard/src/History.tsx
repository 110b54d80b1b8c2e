import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { useAddress } from "./address";
import { Banner, Failure } from "./Banner";
import { every } from "./client";
import { exportJobs } from "./csv";
import { Choice, type Clusters, Filters, inWords } from "./Filters";
import { EndedJobsDocument, type JobOutcome } from "./generated/operations";
import { JobTable } from "./JobTable";
import { Gaps, Pager, useListVariables } from "./paging";
import { Usage } from "./Usage";

const OUTCOMES: JobOutcome[] = [
  "SUCCEEDED",
  "FAILED",
  "CANCELLED",
  "TIMED_OUT",
  "OUT_OF_MEMORY",
  "NODE_FAILED",
  "PREEMPTED",
];
const PERIODS = [
  ["1", "This week"],
  ["", "5 weeks"],
  ["13", "13 weeks"],
  ["52", "52 weeks"],
];

/** Local midnight at the start of each of the last weeks, oldest first. The gateway's weeks begin on Monday. */
function mondays(weeks: number) {
  const now = new Date();
  const monday = now.getDate() - ((now.getDay() + 6) % 7);
  return Array.from(
    { length: weeks },
    (_, at) => new Date(now.getFullYear(), now.getMonth(), monday - 7 * (weeks - 1 - at)),
  );
}

export function History({ clusters }: { clusters: Clusters }) {
  const weeks = mondays(Math.min(52, Math.max(1, parseInt(useAddress().weeks!) || 5)));
  const since = weeks[0]!.toISOString();
  const variables = { ...useListVariables("FINISHED_AT", "state"), since };
  const { data, previousData, error } = useQuery(EndedJobsDocument, { variables, ...every(10) });
  const jobs = (data ?? previousData)?.jobHistory;
  const [isExporting, setExporting] = useState(false);
  const [exportError, setExportError] = useState("");

  function download() {
    setExporting(true);
    setExportError("");
    exportJobs(since, variables.filter)
      .catch((failure) => setExportError(failure.message))
      .finally(() => setExporting(false));
  }

  return (
    <>
      <section className="card">
        <h1>History and usage</h1>
        <Filters clusters={clusters}>
          <Choice name="outcome" options={inWords("All outcomes", OUTCOMES)} />
          <Choice name="weeks" options={PERIODS} />
        </Filters>
      </section>
      <Failure error={error} />
      {jobs && <Gaps {...jobs} />}
      <Usage weeks={weeks} filter={variables.filter} />
      <section className="card" aria-busy={!data}>
        <header>
          <h2>Ended jobs</h2>
          <button aria-disabled={isExporting} onClick={() => isExporting || download()}>
            {isExporting ? "Exporting…" : "Export as CSV"}
          </button>
        </header>
        {exportError && <Banner title="Nothing was exported.">{exportError}</Banner>}
        {jobs && <JobTable label="Ended jobs" jobs={jobs.nodes} order={variables.order} hasEnded />}
        <Pager list={data?.jobHistory} offset={variables.offset} />
      </section>
    </>
  );
}
