// What the submit form may offer, and within which limits, from a cluster's `submitTargets`.
import type { FormLimitsFragment, SubmitChoicesQuery } from "./generated/operations";

export const PLACES = ["queue", "account", "qos"] as const;
type Place = (typeof PLACES)[number];
type Chosen = Partial<Record<Place, string>>;
export type Target = Record<Place, string | null> & { isDefault: boolean; limits: FormLimitsFragment | null };

/** A cluster that cannot tell a user's targets still has its queues' limits. */
export function targetsOf(cluster: SubmitChoicesQuery["cluster"] | undefined): Target[] {
  if (cluster?.submitTargets)
    return cluster.submitTargets.map((each) => ({ ...each, queue: each.queue?.name ?? null }));
  const open = cluster?.queues?.filter(({ acceptsJobs }) => acceptsJobs !== false) ?? [];
  return open.map(({ name, isDefault, limits }) => ({
    queue: name,
    account: null,
    qos: null,
    isDefault: !!isDefault,
    limits,
  }));
}

const matching = (targets: Target[], chosen: Chosen, places: readonly Place[]) =>
  targets.filter((target) => places.every((each) => !chosen[each] || [null, chosen[each]].includes(target[each])));

/** The queue narrows the accounts, and both narrow the QOS. */
export function choicesFor(place: Place, targets: Target[], chosen: Chosen): string[] {
  const left = matching(targets, chosen, PLACES.slice(0, PLACES.indexOf(place)));
  return [...new Set(left.flatMap((target) => target[place] ?? []))];
}

/** The most that any target which the job may get allows, so that no job which could run is stopped here. */
export function mostFor(targets: Target[], chosen: Chosen, read: (limits: FormLimitsFragment) => (number | null)[]) {
  const usual = targets.filter(({ isDefault }) => isDefault);
  const left = PLACES.some((each) => chosen[each]) || !usual.length ? matching(targets, chosen, PLACES) : usual;
  const tightest = ({ limits }: Target) => Math.min(...(limits ? read(limits) : []).map((most) => most ?? Infinity));
  const named = left.filter(({ queue }) => queue === chosen.queue);
  return left.length ? Math.max(...(named.length ? named : left).map(tightest)) : Infinity;
}
