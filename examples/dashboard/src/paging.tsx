// The gateway filters, sorts and counts, so a list costs the page the same for 100,000 jobs as for 20.
import { useEffect } from "react";
import { show, useAddress } from "./address";
import { Banner } from "./Banner";
import { filterOf } from "./Filters";
import { count, explain, percent } from "./format";
import type { JobOrder, JobOrderField, ListedFragment } from "./generated/operations";
import { SORTS } from "./JobTable";

const PAGE_SIZE = 20;
const LARGEST_OFFSET = 1_000_000;

/** The variables of the list that the address asks for, less the filter that this page has no control for. */
export function useListVariables(newestBy: JobOrderField, ignored: "state" | "outcome") {
  const address = useAddress();
  const order: JobOrder = {
    field: SORTS.find((field) => field === address.sort) ?? newestBy,
    direction: address.direction === "ASC" ? "ASC" : "DESC",
  };
  const offset = Math.min(LARGEST_OFFSET, Math.max(0, parseInt(address.offset!) || 0));
  return { filter: filterOf({ ...address, [ignored]: "" }), order, first: PAGE_SIZE, offset };
}

/** `list` is left out while it is on its way. */
export function Pager({ list, offset }: { list?: ListedFragment | null; offset: number }) {
  const total = list?.totalCount ?? 0;
  const isPastTheEnd = !!list && offset > 0 && offset >= total;
  const turnTo = (row: number) => show({ offset: row > 0 ? String(row) : "" });
  useEffect(() => {
    if (isPastTheEnd) turnTo(Math.floor((total - 1) / PAGE_SIZE) * PAGE_SIZE);
  }, [isPastTheEnd, total]);

  const shown = list?.nodes.length;
  const rows = shown ? `${count(offset + 1)}–${count(offset + shown)} of ${count(total)}` : "No jobs";
  const hasNext = offset + PAGE_SIZE < total;
  // A `disabled` button would lose the keyboard's focus.
  return (
    <nav aria-label="Pages">
      <span className="muted">{list && !isPastTheEnd && (list.complete ? rows : `${rows} known`)}</span>
      <button aria-disabled={!offset} onClick={() => turnTo(offset - PAGE_SIZE)}>
        Previous
      </button>
      <button aria-disabled={!hasNext} onClick={() => hasNext && turnTo(offset + PAGE_SIZE)}>
        Next
      </button>
    </nav>
  );
}

export function Gaps({ sources }: Pick<ListedFragment, "sources">) {
  return sources.map(({ cluster, problem, progress }) =>
    problem ? (
      <Banner key={cluster.id} title={`Jobs of ${cluster.title} are missing.`}>
        {explain(problem)}
      </Banner>
    ) : (
      progress !== null &&
      progress < 1 && (
        <Banner key={cluster.id} title={`The history of ${cluster.title} is still being read.`}>
          {percent(progress)} of this period is here.
        </Banner>
      )
    ),
  );
}
