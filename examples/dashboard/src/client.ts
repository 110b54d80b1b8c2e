import { ApolloClient, ApolloLink, HttpLink, makeVar } from "@apollo/client";
import { GraphQLWsLink } from "@apollo/client/link/subscriptions";
import { createClient } from "graphql-ws";
import { cache } from "./cache";

/** The path in HPCQL_URL when the page was built: see vite.config.js. */
declare const ENDPOINT_PATH: string;

/** A link brings the token as `#token=…`. It is kept for this tab, and taken out of the address. */
function takeToken(): string {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return sessionStorage.getItem("token") ?? "";
}

// Pasting a link with a new token into this tab loads nothing by itself.
addEventListener("hashchange", () => location.reload());

export function signIn(token: string) {
  sessionStorage.setItem("token", token.trim());
  location.reload();
}

const PING_MS = 3000;
const PONG_MS = 5000;
const REQUEST_MS = 120_000;
const FORBIDDEN = 4403;

/** Why the socket is closed, or null. Only a ping can tell a frozen gateway from a slow cluster. */
export const outage = makeVar<{ needsToken: boolean; reason: string } | null>(null);
export const endpoint = new URL(ENDPOINT_PATH, location.origin);

const authorization = `Bearer ${encodeURI(takeToken())}`;
let pongTimer: number;
const socket = createClient({
  url: endpoint.href.replace("http", "ws"),
  connectionParams: { authorization },
  lazy: false,
  keepAlive: PING_MS,
  connectionAckWaitTimeout: PONG_MS,
  retryAttempts: Infinity,
  retryWait: () => new Promise((resolve) => setTimeout(resolve, 1000 + Math.random() * 3000)),
  shouldRetry: () => true,
  // After some ways of closing, such as 1011 for an internal error, the library stops trying whatever the above says.
  onNonLazyError: () => setTimeout(() => location.reload(), PONG_MS),
  on: {
    ping: (received) => received || (pongTimer = setTimeout(() => socket.terminate(), PONG_MS)),
    pong: (received) => received && clearTimeout(pongTimer),
    closed(event) {
      const { code, reason } = event as CloseEvent;
      clearTimeout(pongTimer);
      outage({ needsToken: code === FORBIDDEN, reason });
    },
    connected() {
      if (outage()) client.refetchQueries({ include: "active" }).catch(() => "Each query shows its own error.");
      outage(null);
    },
  },
});

const fetchInTime: typeof fetch = (url, options) =>
  fetch(url, { ...options, signal: AbortSignal.any([options!.signal!, AbortSignal.timeout(REQUEST_MS)]) });

export const client = new ApolloClient({
  cache,
  link: ApolloLink.split(
    ({ operationType }) => operationType === "subscription",
    new GraphQLWsLink(socket),
    new HttpLink({ uri: ENDPOINT_PATH, headers: { authorization }, fetch: fetchInTime }),
  ),
});

export function refreshLists() {
  const onQueryUpdated = ({ queryName }: { queryName?: string }) => queryName === "Jobs" || queryName === "EndedJobs";
  client.refetchQueries({ include: "active", onQueryUpdated }).catch(() => "Each list shows its own error.");
}

/** Options for a query that repeats, except in a tab that nobody is looking at. */
export function every(seconds: number) {
  return {
    pollInterval: seconds * 1000,
    skipPollAttempt: () => document.hidden,
    notifyOnNetworkStatusChange: false,
    errorPolicy: "all",
    fetchPolicy: "cache-and-network",
    nextFetchPolicy: "cache-first",
  } as const;
}

// Jobs pass through the page all day.
setInterval(() => cache.gc(), 60_000);
