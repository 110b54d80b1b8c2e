const TOKEN_KEY = "hpcql.token";
const endpoint = location.origin + location.pathname;
const form = document.getElementById("sign-in");
const problem = document.getElementById("problem");
const container = document.getElementById("explorer");
// The application that mounts the gateway may sign people in itself, with a cookie. A token is then optional.
const hasHostSignIn = container.dataset.signIn === "host";

// A fragment is never sent to a server. Removing it keeps the token out of bookmarks and shared screens.
function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (!token) return false;
  sessionStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, "", endpoint);
  return true;
}

function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
}

function askForToken(reason) {
  form.hidden = false;
  document.getElementById("token-help").hidden = hasHostSignIn;
  problem.textContent = reason;
  form.elements.token.select();
}

async function readSite(headers) {
  const nativeTypes = 'native: __type(name: "NativeJob") { possibleTypes { name fields { name type { name } } } }';
  const response = await fetch(endpoint, {
    method: "POST",
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify({ query: `query Explorer { viewer { user } clusters { id } ${nativeTypes} }` }),
  });
  const body = await response.json().catch(() => ({}));
  if (response.status === 401) sessionStorage.removeItem(TOKEN_KEY);
  if (!body.data) throw new Error(body.errors?.[0]?.message ?? `The gateway answered ${response.status}.`);
  return body.data;
}

// Only text fields, since GraphQL refuses two fragments that give one name different types.
function nativeFragment({ name, fields }) {
  const shown = fields.filter(({ type }) => type.name === "String").slice(0, 5);
  return `... on ${name} { ${shown.map((field) => field.name).join(" ") || "__typename"} }`;
}

function exampleTabs({ clusters, native }) {
  const cluster = JSON.stringify(clusters[0]?.id ?? "");
  const fragments = native.possibleTypes.map(nativeFragment).join("\n        ");
  const since = `${new Date(Date.now() - 28 * 86400e3).toISOString().slice(0, 10)}T00:00:00Z`;
  return JSON.parse(container.dataset.examples).map((query) => ({
    query: query.replaceAll('"CLUSTER"', cluster).replace("# NATIVE_FRAGMENTS", fragments).replace("FOUR_WEEKS_AGO", since),
  }));
}

// A socket fails with a browser's Event, which GraphiQL would print as {"isTrusted":true}.
function socketClient(headers) {
  // A retry would hide the gap, in which a job may have ended unseen.
  const client = graphqlWs.createClient({ url: endpoint.replace(/^http/, "ws"), connectionParams: headers, retryAttempts: 0 });
  const failure = (cause) => {
    if (Array.isArray(cause)) return cause;
    const reason = cause.reason || cause.message || "The connection to the gateway was lost, or could not be made.";
    return [{ message: `The subscription has stopped. ${reason} Run it again to go on.` }];
  };
  return {
    subscribe: (request, sink) =>
      client.subscribe(request, {
        ...sink,
        error(cause) {
          sink.next({ errors: failure(cause) });
          sink.complete();
        },
      }),
  };
}

function showExplorer(headers, site) {
  const element = React.createElement;
  const fetcher = GraphiQL.createFetcher({
    url: endpoint,
    headers,
    enableIncrementalDelivery: false,
    wsClient: socketClient(headers),
  });
  const explorer = GraphiQLPluginExplorer.explorerPlugin({ showAttribution: false });
  const signedIn = element(
    "span",
    { className: "viewer" },
    element("b", null, "hpcql"),
    site.viewer.user,
    headers.authorization && element("button", { type: "button", onClick: signOut }, "Sign out"),
  );
  form.hidden = true;
  problem.textContent = "";
  container.hidden = false;
  ReactDOM.createRoot(container).render(
    element(
      GraphiQL,
      { fetcher, plugins: [explorer], defaultTabs: exampleTabs(site) },
      element(GraphiQL.Logo, null, signedIn),
    ),
  );
}

async function start() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (!token && !hasHostSignIn) return askForToken("");
  if (/[^!-~]/.test(token ?? "")) return askForToken("That is not a token: it has a space or a character that is not ASCII.");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  try {
    const site = await readSite(headers);
    if (container.hidden) showExplorer(headers, site);
  } catch (error) {
    askForToken(error.message);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, form.elements.token.value.trim().replace(/^bearer\s+/i, ""));
  start();
});
// A new link opened in a tab that already shows the page changes only the fragment.
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());

takeTokenFromLink();
if (["ReactDOM", "graphqlWs", "GraphiQL", "GraphiQLPluginExplorer"].every((name) => name in window)) {
  start();
} else {
  problem.textContent =
    "The explorer's scripts did not load. A gateway that was installed without npm takes them from a CDN, " +
    "which this browser may be unable to reach: install hpcql again where npm works.";
}
