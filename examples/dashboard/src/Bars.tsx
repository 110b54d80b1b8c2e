import { useQuery } from "@apollo/client/react";
import { every } from "./client";
import { count, words } from "./format";
import { CapacityDocument, type JobsQuery } from "./generated/operations";

export function StateBar({ groups }: Pick<NonNullable<JobsQuery["jobs"]>, "groups">) {
  return (
    <div className="states">
      <div className="stack" aria-hidden>
        {groups.map((group) => (
          <span key={group.key} data-state={group.key} style={{ flexGrow: group.count }} />
        ))}
      </div>
      <ul aria-label="Jobs by state">
        {groups.map((group) => (
          <li key={group.key} data-state={group.key}>
            {words(group.key ?? "UNKNOWN")} <strong>{count(group.count)}</strong>
          </li>
        ))}
      </ul>
    </div>
  );
}

/** Each cluster has a query of its own, so that a slow one holds up no other. */
export function CapacityBars({ id, title }: { id: string; title: string }) {
  const { data, error } = useQuery(CapacityDocument, { variables: { cluster: id }, ...every(30) });
  const capacity = error ? null : data?.cluster?.capacity;
  return (
    <article className="card" aria-label={title}>
      <h2>{title}</h2>
      {capacity ? (
        <>
          <Bar label="CPUs" used={capacity.cpusInUse} total={capacity.cpus} />
          <Bar label="GPUs" used={capacity.gpusInUse} total={capacity.gpus} />
        </>
      ) : (
        <p className="muted" title={error?.message}>
          {error ? "Its capacity is not known." : "Loading…"}
        </p>
      )}
    </article>
  );
}

function Bar({ label, used, total }: { label: string; used: number | null; total: number | null }) {
  if (used === null || !total) return null;
  return (
    <div className="bar">
      <span>{label}</span>
      <span className="muted">
        {count(used)} of {count(total)}
      </span>
      <div role="meter" aria-label={`${label} in use`} aria-valuenow={used} aria-valuemin={0} aria-valuemax={total}>
        <div style={{ width: `${(100 * used) / total}%` }} />
      </div>
    </div>
  );
}
