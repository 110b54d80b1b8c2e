import { useState } from "react";

/** State that lasts as long as the browser's tab, through reloads. */
export function useStored<T>(name: string, initial: T) {
  const [value, setValue] = useState<T>(() => JSON.parse(sessionStorage.getItem(name) ?? "null") ?? initial);
  function store(next: T) {
    setValue(next);
    sessionStorage.setItem(name, JSON.stringify(next));
  }
  return [value, store] as const;
}
