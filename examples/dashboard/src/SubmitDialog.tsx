import { useQuery } from "@apollo/client/react";
import { type SubmitEvent, useRef, useState } from "react";
import { Banner } from "./Banner";
import { client } from "./client";
import type { Clusters } from "./Filters";
import { count } from "./format";
import {
  type FormLimitsFragment,
  SubmitChoicesDocument,
  SubmitDocument,
  type SubmitJobInput,
} from "./generated/operations";
import { useStored } from "./stored";
import { useSubmission } from "./submission";
import { candidates, choicesFor, mostOf, PLACES, targetsOf } from "./targets";

type Field = {
  name: keyof SubmitJobInput;
  label: string;
  /** For a number: one of the form's is this many of the API's. */
  unit?: number;
  /** The limits on it, in the API's unit, for a job of so many nodes. */
  limits?: (limits: FormLimitsFragment, nodes: number) => (number | null)[];
};

const each = (total: number | null, nodes: number) => total && Math.floor(total / nodes);
const FIELDS: Field[] = [
  { name: "queue", label: "Queue" },
  { name: "account", label: "Account" },
  { name: "qos", label: "QOS" },
  { name: "name", label: "Name" },
  { name: "timeLimitSeconds", label: "Time limit (minutes)", unit: 60, limits: (most) => [most.maxTimeSeconds] },
  { name: "nodeCount", label: "Nodes", unit: 1, limits: (most) => [most.maxNodes] },
  {
    name: "cpusPerNode",
    label: "CPUs per node",
    unit: 1,
    limits: (most, nodes) => [most.maxCpusPerNode, each(most.maxCpus, nodes)],
  },
  {
    name: "gpusPerNode",
    label: "GPUs per node",
    unit: 1,
    limits: (most, nodes) => [most.maxGpusPerNode, each(most.maxGpus, nodes)],
  },
  {
    name: "memoryPerNodeBytes",
    label: "Memory per node (GiB)",
    unit: 2 ** 30,
    limits: (most, nodes) => [most.maxMemoryPerNodeBytes, each(most.maxMemoryBytes, nodes)],
  },
  { name: "workDir", label: "Folder" },
];

const SCRIPT = `#!/bin/sh
for step in 1 2 3 4 5 6; do
  echo "step $step on $(hostname)"
  sleep 5
done
`;

export function SubmitDialog({ clusters }: { clusters: Clusters }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button className="primary" onClick={() => (setOpen(true), dialog.current?.showModal())}>
        Submit a job
      </button>
      <dialog ref={dialog} onClose={() => setOpen(false)} aria-labelledby="submit-title">
        <h2 id="submit-title">Submit a job</h2>
        <Form clusters={clusters} isOpen={isOpen} onDone={() => dialog.current?.close()} />
      </dialog>
    </>
  );
}

function Form({ clusters, isOpen, onDone }: { clusters: Clusters; isOpen: boolean; onDone: () => void }) {
  const [draft, setDraft] = useStored<Record<string, string>>("draft", { script: SCRIPT });
  const cluster = (clusters.find(({ id }) => id === draft.cluster) ?? clusters[0])?.id ?? "";
  // Each cluster has queues and accounts of its own, so those are kept for each.
  const slot = (name: string) => (PLACES.some((place) => place === name) ? `${name} ${cluster}` : name);
  const typed = (name: string) => draft[slot(name)] ?? "";
  const type = (name: string, text: string) => setDraft({ ...draft, [slot(name)]: text });

  const asked = useQuery(SubmitChoicesDocument, {
    variables: { cluster },
    skip: !isOpen,
    errorPolicy: "all",
    fetchPolicy: "no-cache",
  });
  const offers = (name: string) => asked.data?.cluster?.submitOptions?.includes(name) ?? true;
  const targets = targetsOf(asked.data?.cluster);
  const chosen = Object.fromEntries(PLACES.map((place) => [place, typed(place)]));
  const nodes = Number(typed("nodeCount")) || 1;
  const { send, isSending, banner, faultyField } = useSubmission("form");

  const fields = FIELDS.filter(({ name }) => offers(name) || typed(name)).map(({ name, label, unit, limits }) => {
    const text = typed(name).trim();
    const value = unit ? Math.round(Number(text) * unit) : text;
    const place = PLACES.find((each) => each === name);
    const choices = place ? choicesFor(place, targets, chosen) : [];
    const most = limits ? mostOf(candidates(targets, chosen), (given) => limits(given, nodes)) : Infinity;
    // Rounded down, so that the number on show is itself allowed.
    const limit = most < Infinity ? `At most ${count(Math.floor((100 * most) / unit!) / 100)} here.` : "";
    let fault = "";
    if (!offers(name)) fault = "This cluster does not take it.";
    else if (text && choices.length && !choices.includes(text)) fault = "It does not go with your other choices.";
    else if (Number(value) > most) fault = limit;
    return { name, label, unit, text, value, choices, note: fault || limit, isFaulty: !!fault };
  });

  async function submit(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (asked.loading) return;
    const faulty = fields.find(({ isFaulty }) => isFaulty);
    if (faulty) return document.getElementById(faulty.name)?.focus();

    const input: SubmitJobInput = { cluster, script: typed("script"), hold: typed("hold") ? true : undefined };
    for (const { name, text, value } of fields) if (text) Object.assign(input, { [name]: value });
    const mutate = (idempotencyKey: string) =>
      client.mutate({
        mutation: SubmitDocument,
        variables: { input: { ...input, idempotencyKey } },
        errorPolicy: "all",
      });
    if (await send(mutate)) onDone();
  }

  const bound = (name: string) => ({
    id: name,
    value: typed(name),
    onChange: ({ target }: { target: { value: string } }) => type(name, target.value),
  });
  return (
    <form onSubmit={submit}>
      <label className="wide">
        Cluster
        <select {...bound("cluster")} value={cluster}>
          {clusters.map(({ id, title }) => (
            <option key={id} value={id}>
              {title}
            </option>
          ))}
        </select>
      </label>
      {asked.error && <Banner title="Some choices and limits are missing.">{asked.error.message}</Banner>}
      {fields.map(({ name, label, unit, text, choices, note, isFaulty }) => {
        const common = {
          ...bound(name),
          "aria-invalid": isFaulty || faultyField === `input.${name}`,
          "aria-describedby": `${name}-note`,
        };
        return (
          <div key={name} className="field">
            <label htmlFor={name}>{label}</label>
            {choices.length ? (
              <select {...common}>
                {[...new Set(["", ...choices, text])].map((choice) => (
                  <option key={choice} value={choice}>
                    {choice || "The default"}
                  </option>
                ))}
              </select>
            ) : (
              <input {...common} {...(unit && { type: "number", min: 0, step: unit === 1 ? 1 : "any" })} />
            )}
            <small id={`${name}-note`} className={isFaulty ? "failure" : "muted"}>
              {note}
            </small>
          </div>
        );
      })}
      {(offers("hold") || typed("hold")) && (
        <label className="check wide">
          <input
            type="checkbox"
            checked={!!typed("hold")}
            onChange={({ target }) => type("hold", target.checked ? "yes" : "")}
          />
          Hold it until I release it
        </label>
      )}
      <div className="field wide">
        <label htmlFor="script">Script</label>
        <textarea {...bound("script")} rows={7} required spellCheck={false} />
      </div>
      {banner}
      <footer className="wide">
        <span className="muted">{isSending ? "Sending…" : asked.loading && "Asking the cluster for its limits…"}</span>
        <button type="button" onClick={onDone}>
          Close
        </button>
        <button className="primary" aria-disabled={isSending || asked.loading}>
          Submit
        </button>
      </footer>
    </form>
  );
}
