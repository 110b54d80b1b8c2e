import { useQuery, useSubscription } from "@apollo/client/react";
import { useState } from "react";
import { Actions } from "./Actions";
import { Banner, Failure } from "./Banner";
import { client, every } from "./client";
import { Files } from "./Files";
import { amount, count, duration, known, moment, percent, size } from "./format";
import {
  AttributesDocument,
  JobDocument,
  JobEventsDocument,
  RunAgainDocument,
  ScriptDocument,
  StepsDocument,
  TasksDocument,
} from "./generated/operations";
import { JobTable, State } from "./JobTable";
import { Output } from "./Output";
import { Panel } from "./Panel";
import { useSubmission } from "./submission";

/** `user` is the viewer's, if they may write. */
export function JobPage({ id, user }: { id: string; user: string | null }) {
  const { data, previousData, error } = useQuery(JobDocument, { variables: { id }, ...every(5) });
  const job = data?.job ?? (error && previousData?.job);
  const hasEnded = job?.state === "FINISHED";
  useSubscription(JobEventsDocument, { variables: { ids: [id] }, skip: !job || hasEnded, ignoreResults: true });
  if (!job) {
    if (error) return <Failure error={error} />;
    if (!data) return <p className="muted">Loading…</p>;
    return <Banner title={`There is no job ${id}.`}>Its cluster has forgotten it, or you may not see it.</Banner>;
  }

  const { capabilities } = job.cluster;
  const isOwn = user !== null && job.owner === user;
  const facts = {
    Cluster: job.cluster.title,
    Owner: known(job.owner),
    Account: known(job.account),
    Queue: known(job.queue),
    Submitted: known(job.submittedAt, moment),
    Started: known(job.startedAt, moment),
    Ended: known(job.finishedAt, moment),
    "Time / limit": `${known(job.elapsedSeconds, duration)} / ${known(job.timeLimitSeconds, duration)}`,
    "Memory used / asked": `${known(job.peakMemoryBytes, size)} / ${known(job.memoryBytes, size)}`,
    "CPUs / GPUs": `${known(job.cpus)} / ${known(job.gpus)}`,
    "CPU hours": known(job.usage?.cpuHours, amount),
    "CPU efficiency": known(job.usage?.cpuEfficiency, percent),
    "Exit code": known(job.exitCode),
    Nodes: job.nodeNames?.join(", ") || "–",
    Folder: known(job.workDir),
  };
  return (
    <>
      <Failure error={error} />
      <section className="card" aria-label="Job" tabIndex={-1}>
        <header>
          <h1>
            <bdi>{job.name}</bdi> <span className="muted">{job.id}</span> <State {...job} />
          </h1>
          <Actions job={job} />
          {hasEnded && isOwn && capabilities?.includes("RESUBMIT") && <RunAgain id={id} />}
        </header>
        {job.reason && <p title={job.reason.nativeText ?? undefined}>{job.reason.explanation}</p>}
        {job.failure && <p className="failure">{job.failure}</p>}
        <dl className="facts">
          {Object.entries(facts).map(([label, text]) => (
            <div key={label}>
              <dt>{label}</dt>
              <dd>{text}</dd>
            </div>
          ))}
        </dl>
      </section>
      {job.array ? <Tasks id={id} /> : <Output id={id} hasEnded={hasEnded} />}
      <div className="panels">
        {!job.array && capabilities?.includes("STEPS") && <Steps id={id} />}
        <Script id={id} />
        {isOwn && <Files id={id} />}
        <Attributes id={id} />
      </div>
    </>
  );
}

function RunAgain({ id }: { id: string }) {
  const { send, isSending, banner } = useSubmission(`again ${id}`);
  const resubmit = (key: string) =>
    client.mutate({ mutation: RunAgainDocument, variables: { id, key }, errorPolicy: "all" });
  return (
    <>
      <button aria-disabled={isSending} onClick={() => send(resubmit)}>
        Run again
      </button>
      {banner}
    </>
  );
}

function Tasks({ id }: { id: string }) {
  const [after, setAfter] = useState<string | null>(null);
  const asked = useQuery(TasksDocument, { variables: { id, after }, ...every(5) });
  const tasks = asked.data?.job?.array?.tasks;
  const tools = tasks && (
    <>
      <span className="muted">{count(tasks.totalCount)} in all</span>
      {after && <button onClick={() => setAfter(null)}>First tasks</button>}
      {tasks.pageInfo.hasNextPage && <button onClick={() => setAfter(tasks.pageInfo.endCursor)}>More tasks</button>}
    </>
  );
  return (
    <Panel title="Tasks" asked={asked} otherwise="They are not known yet." tools={tools}>
      {tasks && <JobTable label="Tasks of the array" jobs={tasks.nodes} />}
    </Panel>
  );
}

function Steps({ id }: { id: string }) {
  const asked = useQuery(StepsDocument, { variables: { id }, ...every(10) });
  const steps = asked.data?.job?.steps;
  return (
    <Panel title="Steps" asked={asked} otherwise="None so far.">
      {!!steps?.length && (
        <dl className="pairs" tabIndex={0}>
          {steps.map((step) => (
            <div key={step.nativeId}>
              <dt>
                {step.nativeId} <bdi>{step.name}</bdi>
              </dt>
              <dd>
                {step.nativeState}, exit code {known(step.exitCode)}, {known(step.elapsedSeconds, duration)}, peak
                memory {known(step.peakMemoryBytes, size)}
              </dd>
            </div>
          ))}
        </dl>
      )}
    </Panel>
  );
}

function Script({ id }: { id: string }) {
  const asked = useQuery(ScriptDocument, { variables: { id }, errorPolicy: "all" });
  const script = asked.data?.job?.script;
  return (
    <Panel title="Script" asked={asked} otherwise="It was not kept, or is not yours to read.">
      {script && (
        <div className="text" tabIndex={0}>
          <pre>{script}</pre>
        </div>
      )}
    </Panel>
  );
}

function Attributes({ id }: { id: string }) {
  const asked = useQuery(AttributesDocument, { variables: { id }, ...every(5) });
  const attributes = asked.data?.job?.attributes;
  return (
    <Panel title="What the scheduler says" asked={asked} otherwise="Nothing yet.">
      {!!attributes?.length && (
        <dl className="pairs" tabIndex={0}>
          {attributes.map(({ name, label, value, display }, index) => (
            <div key={index}>
              <dt title={name}>{label}</dt>
              <dd title={value}>{display}</dd>
            </div>
          ))}
        </dl>
      )}
    </Panel>
  );
}
