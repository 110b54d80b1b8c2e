import type { ReactNode } from "react";

export function Banner({ title, children }: { title: string; children: ReactNode }) {
  return (
    <p role="alert" className="banner">
      <strong>{title}</strong> {children}
    </p>
  );
}
