// The address holds the page and its filters, so that a reload, a bookmark and the Back button all work.
import { type ComponentProps, useSyncExternalStore } from "react";

type Key =
  "page" | "job" | "search" | "cluster" | "state" | "outcome" | "mine" | "weeks" | "sort" | "direction" | "offset";
export type Address = Partial<Record<Key, string>>;

function subscribe(onChange: () => void) {
  addEventListener("popstate", onChange);
  return () => removeEventListener("popstate", onChange);
}

export function useAddress(): Address {
  return Object.fromEntries(new URLSearchParams(useSyncExternalStore(subscribe, () => location.search)));
}

/** What the last step had to say, such as "Submitted". It belongs to one entry of the browser's history. */
export const useNotice = (): string => useSyncExternalStore(subscribe, () => history.state?.notice ?? "");

function href(address: Address) {
  const query = String(new URLSearchParams(Object.entries(address).filter(([, value]) => value)));
  return query ? `?${query}` : location.pathname;
}

export function go(address: Address, notice = "") {
  history.pushState({ notice }, "", href(address));
  dispatchEvent(new PopStateEvent("popstate"));
  scrollTo(0, 0);
}

/** Changes the present page's view, and returns to its first rows unless `change` has an offset. */
export function show(change: Address) {
  const present = Object.fromEntries(new URLSearchParams(location.search));
  history.replaceState(null, "", href({ ...present, offset: "", ...change }));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** A narrow column breaks the id after its cluster, and not in the middle of its number. */
export function JobLink({ id }: { id: string }) {
  const number = id.indexOf(":") + 1;
  return (
    <Link to={{ job: id }} aria-label={id}>
      {id.slice(0, number)}
      <wbr />
      {id.slice(number)}
    </Link>
  );
}

export function Link({ to, ...rest }: { to: Address } & ComponentProps<"a">) {
  return (
    <a
      {...rest}
      href={href(to)}
      onClick={(event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        go(to);
      }}
    />
  );
}
