import { CombinedGraphQLErrors } from "@apollo/client";
import { useQuery, useReactiveVar } from "@apollo/client/react";
import { lazy, Suspense } from "react";
import { ActiveJobs } from "./ActiveJobs";
import { Link, useAddress, useNotice } from "./address";
import { Banner } from "./Banner";
import { every, outage, signIn } from "./client";
import { SiteDocument } from "./generated/operations";
import { JobPage } from "./JobPage";
import { SubmitDialog } from "./SubmitDialog";

// Only this page needs the chart library.
const History = lazy(async () => ({ default: (await import("./History")).History }));

export function App() {
  const { data, previousData, error } = useQuery(SiteDocument, every(30));
  const { page, job } = useAddress();
  const notice = useNotice();
  const down = useReactiveVar(outage);
  const site = data ?? previousData;

  const isRefused = CombinedGraphQLErrors.is(error) && error.errors[0]?.extensions?.code === "UNAUTHENTICATED";
  const trouble =
    isRefused || down?.needsToken ? (
      <SignIn reason={isRefused ? error.message : down!.reason} />
    ) : (
      (down || error) && (
        <Banner title="The gateway cannot be reached.">
          {site && "What you see may be out of date. "}This page keeps trying.
        </Banner>
      )
    );
  if (!site) return <main className="entry card">{trouble || "Loading…"}</main>;

  const { viewer, clusters } = site;
  const mayWrite = viewer.scopes.some((scope) => scope === "WRITE" || scope === "ADMIN");
  return (
    <main tabIndex={-1} className={trouble ? "stale" : undefined}>
      <title>{`${job ?? (page === "history" ? "History" : "Active jobs")} · hpcql`}</title>
      <header>
        <strong>hpcql</strong>
        <nav aria-label="Main">
          <Link to={{}} aria-current={!job && page !== "history" && "page"}>
            Active jobs
          </Link>
          <Link to={{ page: "history" }} aria-current={!job && page === "history" && "page"}>
            History
          </Link>
        </nav>
        <span className="muted">{viewer.user}</span>
        {mayWrite && <SubmitDialog clusters={clusters} />}
      </header>
      {trouble}
      <p role="status">{notice}</p>
      <Suspense fallback="Loading…">
        {job ? (
          <JobPage key={job} id={job} user={mayWrite ? viewer.user : null} />
        ) : page === "history" ? (
          <History clusters={clusters} />
        ) : (
          <ActiveJobs clusters={clusters} />
        )}
      </Suspense>
    </main>
  );
}

function SignIn({ reason }: { reason: string }) {
  return (
    <form className="sign-in" action={(form) => signIn(String(form.get("token")))}>
      <Banner title="Sign in.">{reason}</Banner>
      <label>
        Token <input name="token" type="password" required />
      </label>
      <button className="primary">Sign in</button>
    </form>
  );
}
