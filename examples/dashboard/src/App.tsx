import { CombinedGraphQLErrors } from "@apollo/client";
import { useQuery } from "@apollo/client/react";
import { Banner } from "./Banner";
import { signIn } from "./client";
import { Dashboard } from "./Dashboard";
import { SiteDocument } from "./generated/operations";

export function App() {
  const { data, error } = useQuery(SiteDocument);
  if (data) return <Dashboard site={data} />;
  if (!error) return <p className="entry">Loading…</p>;

  const needsToken = CombinedGraphQLErrors.is(error) && error.errors[0]?.extensions?.code === "UNAUTHENTICATED";
  return (
    <main className="entry card">
      <h1>Active jobs</h1>
      <Banner title={needsToken ? "Sign in." : "The gateway did not answer."}>{error.message}</Banner>
      <form action={(form) => signIn(String(form.get("token")))}>
        <label>
          Token <input name="token" type="password" required autoFocus />
        </label>
        <button className="primary">Sign in</button>
      </form>
    </main>
  );
}
