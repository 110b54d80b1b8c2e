import { useFragment, useSubscription } from "@apollo/client/react";
import type { ReactNode } from "react";
import { Actions } from "./Actions";
import { JobLink, show } from "./address";
import { refreshLists } from "./client";
import { count, duration, known, moment, words } from "./format";
import {
  JobEventsDocument,
  type JobOrder,
  type JobOrderField,
  type JobRowFragment,
  JobRowFragmentDoc,
} from "./generated/operations";

type Column = { title: string; sort?: JobOrderField; className?: string; cell: (job: JobRowFragment) => ReactNode };

export function State({ state, outcome }: Pick<JobRowFragment, "state" | "outcome">) {
  const shown = outcome && outcome !== "UNKNOWN" ? outcome : state;
  return (
    <span className="state" data-state={shown}>
      {words(shown)}
    </span>
  );
}

// A narrow screen leaves out the `minor` columns, and a phone the `middling` ones too.
const COMMON: Column[] = [
  { title: "Job", sort: "ID", className: "id", cell: ({ id }) => <JobLink id={id} /> },
  {
    title: "Name",
    sort: "NAME",
    className: "name",
    cell: ({ name, array }) => (
      <>
        <bdi>{name}</bdi>
        {array?.taskCount && <span className="muted"> ×{count(array.taskCount)}</span>}
      </>
    ),
  },
  { title: "Owner", sort: "OWNER", className: "middling", cell: (job) => job.owner },
  { title: "Queue", sort: "QUEUE", className: "middling", cell: (job) => job.queue },
  {
    title: "State",
    sort: "STATE",
    cell: (job) => (
      <>
        <State {...job} /> <span className="reason middling">{job.reason?.explanation}</span>
      </>
    ),
  },
  { title: "CPUs", sort: "CPUS", className: "number minor", cell: (job) => job.cpus },
  { title: "GPUs", sort: "GPUS", className: "number minor", cell: (job) => job.gpus || null },
  {
    title: "Time",
    sort: "ELAPSED",
    className: "number middling",
    cell: ({ elapsedSeconds, timeLimitSeconds }) => (
      <>
        {elapsedSeconds ? duration(elapsedSeconds) : "–"}
        {timeLimitSeconds !== null && <span className="muted"> / {duration(timeLimitSeconds)}</span>}
      </>
    ),
  },
];
const ACTIVE: Column[] = [
  ...COMMON,
  { title: "Submitted", sort: "SUBMITTED_AT", className: "date minor", cell: (job) => known(job.submittedAt, moment) },
  { title: "Actions", className: "actions", cell: (job) => <Actions job={job} /> },
];
const ENDED: Column[] = [
  ...COMMON,
  { title: "Ended", sort: "FINISHED_AT", className: "date minor", cell: (job) => known(job.finishedAt, moment) },
];

export const SORTS = [...ACTIVE, ...ENDED].flatMap(({ sort }) => sort ?? []);

/** With an `order`, its headings sort. */
type Props = { label: string; jobs: JobRowFragment[]; hasEnded?: boolean; order?: JobOrder };

export function JobTable({ label, jobs, hasEnded, order }: Props) {
  // Follow the rows on show, not the filter, which would send every matching job. The cache does the rest.
  const ids = jobs.map(({ id }) => id).sort();
  useSubscription(JobEventsDocument, {
    variables: { ids },
    skip: hasEnded || !ids.length,
    ignoreResults: true,
    onData: ({ data }) => data.data?.jobEvents.job?.state === "FINISHED" && refreshLists(),
  });

  const columns = hasEnded ? ENDED : ACTIVE;
  return (
    <table aria-label={label} tabIndex={-1}>
      <thead>
        <tr>
          {columns.map((column) => (
            <Heading key={column.title} {...column} order={order} />
          ))}
        </tr>
      </thead>
      <tbody>
        {jobs.map((job) => (
          <Row key={job.id} listed={job} columns={columns} />
        ))}
      </tbody>
    </table>
  );
}

/** Reads the cache itself, because Apollo keeps a change from a query for as long as that waits for its next answer. */
function Row({ listed, columns }: { listed: JobRowFragment; columns: Column[] }) {
  const cached = useFragment({ fragment: JobRowFragmentDoc, from: { __typename: "Job", id: listed.id } });
  const job = cached.complete ? cached.data : listed;
  return (
    <tr data-job={job.id} tabIndex={-1}>
      {columns.map(({ title, className, cell }) => (
        <td key={title} className={className}>
          {cell(job)}
        </td>
      ))}
    </tr>
  );
}

function Heading({ title, sort, className, order }: Omit<Column, "cell"> & { order?: JobOrder }) {
  const direction = sort && sort === order?.field ? order.direction : undefined;
  return (
    <th scope="col" className={className} aria-sort={direction && (direction === "ASC" ? "ascending" : "descending")}>
      {sort && order ? (
        <button onClick={() => show({ sort, direction: direction === "ASC" ? "DESC" : "ASC" })}>{title}</button>
      ) : (
        title
      )}
    </th>
  );
}
