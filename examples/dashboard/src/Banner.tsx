import type { ErrorLike } from "@apollo/client";
import { useReactiveVar } from "@apollo/client/react";
import type { ReactNode } from "react";
import { outage } from "./client";

export function Banner({ title, children }: { title: string; children: ReactNode }) {
  return (
    <p role="alert" className="banner">
      <strong>{title}</strong> {children}
    </p>
  );
}

/** A query's error, unless the page already says that the whole gateway is out of reach. */
export function Failure({ error }: { error?: ErrorLike }) {
  const down = useReactiveVar(outage);
  return error && !down && <Banner title="This could not be read.">{error.message}</Banner>;
}
