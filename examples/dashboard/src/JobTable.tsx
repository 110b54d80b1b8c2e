import { skipToken, useQuery, useSubscription } from "@apollo/client/react";
import { Fragment, type ReactNode } from "react";
import { Actions } from "./Actions";
import { Details } from "./Details";
import { count, duration, moment, words } from "./format";
import {
  JobEventsDocument,
  type JobOrder,
  type JobOrderField,
  type JobRowFragment,
  OpenJobDocument,
} from "./generated/operations";

type Column = { title: string; sort?: JobOrderField; className?: string; cell: (job: JobRowFragment) => ReactNode };

const COLUMNS: Column[] = [
  { title: "Cluster", sort: "CLUSTER", cell: (job) => job.cluster.id },
  {
    title: "Name",
    sort: "NAME",
    className: "name",
    cell: ({ name, array }) => (
      <>
        <bdi title={name ?? undefined}>{name}</bdi>
        {array?.taskCount && <span className="muted"> ×{count(array.taskCount)}</span>}
      </>
    ),
  },
  { title: "Owner", sort: "OWNER", cell: (job) => job.owner },
  { title: "Queue", sort: "QUEUE", cell: (job) => job.queue },
  {
    title: "State",
    sort: "STATE",
    cell: ({ state, outcome }) => (
      <span className="state" data-state={state}>
        {words(outcome && outcome !== "UNKNOWN" ? outcome : state)}
      </span>
    ),
  },
  {
    title: "Why it waits",
    className: "reason",
    cell: ({ reason }) => reason && <span title={reason.nativeText ?? undefined}>{reason.explanation}</span>,
  },
  { title: "CPUs", sort: "CPUS", className: "number", cell: (job) => job.cpus },
  { title: "GPUs", sort: "GPUS", className: "number", cell: (job) => job.gpus || null },
  {
    title: "Time",
    sort: "ELAPSED",
    className: "number",
    cell: ({ elapsedSeconds, timeLimitSeconds }) => (
      <>
        {elapsedSeconds ? duration(elapsedSeconds) : "–"}
        {timeLimitSeconds !== null && <span className="muted"> / {duration(timeLimitSeconds)}</span>}
      </>
    ),
  },
  { title: "Submitted", sort: "SUBMITTED_AT", cell: (job) => job.submittedAt && moment(job.submittedAt) },
  { title: "Actions", cell: (job) => <Actions job={job} /> },
];

type Sorting = { order: JobOrder; onSort: (order: JobOrder) => void };
type Props = Sorting & { jobs: JobRowFragment[]; openId: string | null; onOpen: (id: string | null) => void };

export function JobTable({ jobs, openId, onOpen, ...sorting }: Props) {
  // The open job stays when it finishes or moves off the page: someone is reading it.
  const open = useQuery(OpenJobDocument, openId ? { variables: { id: openId } } : skipToken).data?.job;
  const rows = open?.id === openId && !jobs.some(({ id }) => id === openId) ? [open, ...jobs] : jobs;

  // Follow the rows on show, not the filter, which would send every matching job. The cache does the rest.
  const ids = rows.map(({ id }) => id).sort();
  useSubscription(JobEventsDocument, { variables: { ids }, skip: !ids.length, ignoreResults: true });

  return (
    <div className="scroll">
      <table aria-label="Jobs">
        <thead>
          <tr>
            <Heading title="Job" sort="ID" {...sorting} />
            {COLUMNS.map((column) => (
              <Heading key={column.title} {...column} {...sorting} />
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((job) => (
            <Fragment key={job.id}>
              <tr data-job={job.id}>
                <th scope="row">
                  <button aria-expanded={job.id === openId} onClick={() => onOpen(job.id === openId ? null : job.id)}>
                    {job.nativeId}
                  </button>
                </th>
                {COLUMNS.map(({ title, className, cell }) => (
                  <td key={title} className={className}>
                    {cell(job)}
                  </td>
                ))}
              </tr>
              {job.id === openId && (
                <tr>
                  <td colSpan={COLUMNS.length + 1} className="opened">
                    <Details id={job.id} />
                  </td>
                </tr>
              )}
            </Fragment>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function Heading({ title, sort, className, order, onSort }: Omit<Column, "cell"> & Sorting) {
  const direction = sort === order.field ? order.direction : undefined;
  return (
    <th scope="col" className={className} aria-sort={direction && (direction === "ASC" ? "ascending" : "descending")}>
      {sort ? (
        <button onClick={() => onSort({ field: sort, direction: direction === "ASC" ? "DESC" : "ASC" })}>
          {title}
        </button>
      ) : (
        title
      )}
    </th>
  );
}
