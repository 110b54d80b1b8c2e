import { useMutation, useQuery } from "@apollo/client/react";
import { type SubmitEvent, useEffect, useRef, useState } from "react";
import { Banner } from "./Banner";
import { duration, explain } from "./format";
import {
  JobsDocument,
  type SiteQuery,
  SubmitChoicesDocument,
  type SubmitChoicesQuery,
  SubmitDocument,
  type SubmitJobInput,
} from "./generated/operations";

type Choices = NonNullable<SubmitChoicesQuery["cluster"]>;

/** A field with a `unit` is a number, and one of the form's is that many of the API's. */
const FIELDS: { name: keyof SubmitJobInput; label: string; unit?: number }[] = [
  { name: "name", label: "Name" },
  { name: "queue", label: "Queue" },
  { name: "account", label: "Account" },
  { name: "timeLimitSeconds", label: "Time limit (minutes)", unit: 60 },
  { name: "nodeCount", label: "Nodes", unit: 1 },
  { name: "cpusPerNode", label: "CPUs a node", unit: 1 },
  { name: "gpusPerNode", label: "GPUs a node", unit: 1 },
  { name: "memoryPerNodeBytes", label: "Memory a node (GiB)", unit: 2 ** 30 },
  { name: "workDir", label: "Folder" },
];

const SCRIPT = `#!/bin/sh
for step in 1 2 3 4 5 6; do
  echo "step $step on $(hostname)"
  sleep 5
done
`;

type Props = {
  clusters: SiteQuery["clusters"];
  onAccepted: (id: string, messages: string[]) => void;
  onClose: () => void;
};

export function SubmitDialog({ clusters, onAccepted, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);

  // One key for as long as the form is open: pressing Submit again after a lost reply cannot make a second job.
  const [idempotencyKey] = useState(() => crypto.randomUUID());
  const [cluster, setCluster] = useState(clusters[0]?.id ?? "");
  const asked = useQuery(SubmitChoicesDocument, {
    variables: { cluster },
    errorPolicy: "all",
    fetchPolicy: "no-cache",
  });
  const choices = asked.data?.cluster;
  const [submit, { data, error, loading }] = useMutation(SubmitDocument, {
    errorPolicy: "all",
    refetchQueries: [JobsDocument],
  });
  const problem = data?.submitJob.problem;

  async function send(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const input: SubmitJobInput = { cluster, idempotencyKey, script: String(form.get("script")) };
    for (const { name, unit } of FIELDS) {
      const text = String(form.get(name) ?? "").trim();
      if (text) Object.assign(input, { [name]: unit ? Number(text) * unit : text });
    }
    if (form.has("hold")) input.hold = true;

    const answer = (await submit({ variables: { input } })).data?.submitJob;
    if (answer?.status === "ACCEPTED" && answer.job) {
      onAccepted(answer.job.id, answer.messages);
      dialog.current?.close();
    }
  }

  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby="submit-title">
      <h2 id="submit-title">Submit a job</h2>
      <form onSubmit={send}>
        <label className="wide">
          Cluster
          <select value={cluster} onChange={({ target }) => setCluster(target.value)}>
            {clusters.map(({ id, title }) => (
              <option key={id} value={id}>
                {title}
              </option>
            ))}
          </select>
        </label>
        {asked.error && <Banner title="Some choices are missing.">{asked.error.message}</Banner>}
        {choices && <Options choices={choices} faulty={problem?.field} />}
        <label className="wide">
          Script
          <textarea name="script" rows={7} required spellCheck={false} defaultValue={SCRIPT} />
        </label>
        {error || data?.submitJob.status === "UNCONFIRMED" ? (
          <Banner title="There may be a job. It is safe to press Submit again.">{(error ?? problem)?.message}</Banner>
        ) : (
          problem && <Banner title="Not submitted.">{explain(problem)}</Banner>
        )}
        <footer className="wide">
          <button type="button" onClick={() => dialog.current?.close()}>
            Close
          </button>
          <button className="primary" disabled={loading || asked.loading}>
            Submit
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** Only what this cluster honours. */
function Options({ choices, faulty }: { choices: Choices; faulty?: string | null }) {
  const offers = (name: string) => choices.submitOptions?.includes(name);
  const lists: Partial<Record<keyof SubmitJobInput, { name: string; note?: string }[] | null>> = {
    queue: choices.queues
      ?.filter((queue) => queue.acceptsJobs !== false)
      .map((queue) => ({ name: queue.name, note: queueNote(queue) })),
    account: choices.accounts,
  };
  return (
    <>
      {FIELDS.filter(({ name }) => offers(name)).map(({ name, label, unit }) => {
        const common = { name, "aria-invalid": faulty === `input.${name}` };
        return (
          <label key={name}>
            {label}
            {lists[name]?.length ? (
              <select {...common}>
                <option value="">The default</option>
                {lists[name].map((choice) => (
                  <option key={choice.name} value={choice.name}>
                    {choice.name} {choice.note && `(${choice.note})`}
                  </option>
                ))}
              </select>
            ) : (
              <input {...common} {...(unit && { type: "number", min: 1 })} />
            )}
          </label>
        );
      })}
      {offers("hold") && (
        <label className="check wide">
          <input type="checkbox" name="hold" /> Hold it until I release it
        </label>
      )}
    </>
  );
}

function queueNote({ isDefault, startsJobs, maxTimeSeconds }: NonNullable<Choices["queues"]>[number]) {
  const notes = [
    isDefault && "default",
    maxTimeSeconds && `up to ${duration(maxTimeSeconds)}`,
    startsJobs === false && "stopped",
  ];
  return notes.filter(Boolean).join(", ");
}
