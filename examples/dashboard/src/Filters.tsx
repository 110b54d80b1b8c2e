import { useEffect, useEffectEvent, useState } from "react";
import { words } from "./format";
import type { JobFilter, JobState, SiteQuery } from "./generated/operations";

const STATES: JobState[] = ["SUBMITTED", "QUEUED", "HELD", "BLOCKED", "RUNNING", "SUSPENDED", "COMPLETING", "UNKNOWN"];
const TYPING_PAUSE_MS = 250;

type Props = { clusters: SiteQuery["clusters"]; filter: JobFilter; onChange: (filter: JobFilter) => void };

export function Filters({ clusters, filter, onChange }: Props) {
  const [typed, setTyped] = useState("");
  const change = (part: JobFilter) => onChange({ ...filter, ...part });

  const search = useEffectEvent((text: string) => {
    if (text !== (filter.search ?? "")) change({ search: text || undefined });
  });
  useEffect(() => {
    const timer = setTimeout(() => search(typed.trim()), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);

  // An empty list would match nothing, so "all" leaves the condition out.
  return (
    <div role="search">
      <input
        type="search"
        aria-label="Search"
        placeholder="Search by id, name, owner, account or queue"
        value={typed}
        onChange={({ target }) => setTyped(target.value)}
      />
      <select
        aria-label="Cluster"
        onChange={({ target }) => change({ clusters: target.value ? [target.value] : undefined })}
      >
        <option value="">All clusters</option>
        {clusters.map(({ id, title }) => (
          <option key={id} value={id}>
            {title}
          </option>
        ))}
      </select>
      <select
        aria-label="State"
        onChange={({ target }) => change({ states: target.value ? [target.value as JobState] : undefined })}
      >
        <option value="">All states</option>
        {STATES.map((state) => (
          <option key={state} value={state}>
            {words(state)}
          </option>
        ))}
      </select>
      <label className="check">
        <input type="checkbox" onChange={({ target }) => change({ mine: target.checked })} /> Only mine
      </label>
    </div>
  );
}
