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

/** A place that is left open goes with any target, and a target that names no account goes with any account. */
const fits = (target: Target, chosen: Chosen, place: Place) =>
  !chosen[place] || !target[place] || target[place] === chosen[place];

/** The queue narrows the accounts, and both narrow the QOS. */
export function choicesFor(place: Place, targets: Target[], chosen: Chosen): string[] {
  const earlier = PLACES.slice(0, PLACES.indexOf(place));
  const left = targets.filter((target) => earlier.every((each) => fits(target, chosen, each)));
  return [...new Set(left.flatMap((target) => target[place] ?? []))];
}

/** The targets that a job with these choices may get. */
export function candidates(targets: Target[], chosen: Chosen): Target[] {
  const usual = targets.find(({ isDefault }) => isDefault);
  if (usual && !PLACES.some((place) => chosen[place])) return [usual];
  const queue = chosen.queue || usual?.queue;
  return targets.filter(
    (target) => (!queue || target.queue === queue) && fits(target, chosen, "account") && fits(target, chosen, "qos"),
  );
}

/** The most that any of them allows, so that the form stops no job which could run. `read` picks a field's limits. */
export function mostOf(targets: Target[], read: (limits: FormLimitsFragment) => (number | null)[]): number {
  const tightest = ({ limits }: Target) => Math.min(...(limits ? read(limits) : []).map((most) => most ?? Infinity));
  return targets.length ? Math.max(...targets.map(tightest)) : Infinity;
}
