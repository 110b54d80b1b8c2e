import type { ErrorLike } from "@apollo/client";
import type { ReactNode } from "react";

type Props = {
  title: string;
  asked: { data?: unknown; error?: ErrorLike };
  /** What to say if the gateway answered, and there is nothing to show. */
  otherwise: string;
  tools?: ReactNode;
  children: ReactNode;
};

/** One part of a job's page. Each has a query of its own, so that one which is slow or forbidden spoils no other. */
export function Panel({ title, asked: { data, error }, otherwise, tools, children }: Props) {
  return (
    <section className="card" aria-label={title} tabIndex={-1}>
      <header>
        <h2>{title}</h2>
        {tools}
      </header>
      {error && <p className="muted">{error.message}</p>}
      {children || (!error && <p className="muted">{data ? otherwise : "Loading…"}</p>)}
    </section>
  );
}
