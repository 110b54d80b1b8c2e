import { useEffect, useState } from "react";
import { type Address, show, useAddress } from "./address";
import { words } from "./format";
import type { JobFilter, JobOutcome, JobState, SiteQuery } from "./generated/operations";

const TYPING_PAUSE_MS = 250;

export type Clusters = SiteQuery["clusters"];

/** An empty list would match nothing, so "all" leaves the condition out. */
export const filterOf = ({ search, cluster, state, outcome, mine }: Address): JobFilter => ({
  search,
  clusters: cluster ? [cluster] : undefined,
  states: state ? [state as JobState] : undefined,
  outcomes: outcome ? [outcome as JobOutcome] : undefined,
  mine: mine ? true : undefined,
});

export const inWords = (all: string, values: string[]) => [["", all], ...values.map((each) => [each, words(each)])];

export function Filters({ clusters, children }: { clusters: Clusters; children: React.ReactNode }) {
  const { search = "", mine } = useAddress();
  const [typed, setTyped] = useState<string | null>(null);
  useEffect(() => {
    if (typed === null) return;
    const timer = setTimeout(() => show({ search: typed.trim() }), TYPING_PAUSE_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  // A link or the Back button has changed the search.
  useEffect(() => setTyped((text) => (document.activeElement?.id === "search" ? text : null)), [search]);

  return (
    <div role="search">
      <input
        id="search"
        type="search"
        aria-label="Search"
        placeholder="Search by id, name, owner, account or queue"
        value={typed ?? search}
        onChange={({ target }) => setTyped(target.value)}
      />
      <Choice name="cluster" options={[["", "All clusters"], ...clusters.map(({ id, title }) => [id, title])]} />
      {children}
      <label className="check">
        <input type="checkbox" checked={!!mine} onChange={({ target }) => show({ mine: target.checked ? "1" : "" })} />
        Only mine
      </label>
    </div>
  );
}

/** One part of the address. Each option is a value and its text. */
export function Choice({ name, options }: { name: keyof Address; options: string[][] }) {
  const value = useAddress()[name] ?? "";
  // A value from an old or mistyped link is shown too, so that it can be changed.
  const offered = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  return (
    <select
      aria-label={words(name.toUpperCase())}
      value={value}
      onChange={({ target }) => show({ [name]: target.value })}
    >
      {offered.map(([each, text]) => (
        <option key={each} value={each}>
          {text}
        </option>
      ))}
    </select>
  );
}
