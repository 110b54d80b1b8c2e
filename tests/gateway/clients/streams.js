// Prints what the graphql-ws and graphql-sse clients make of each operation: node streams.js URL TOKEN OPERATIONS
import { createClient as sseClient } from "graphql-sse";
import { createClient as wsClient } from "graphql-ws";
import WebSocket from "ws";

const [url, token, operations] = process.argv.slice(2);
const credentials = { authorization: `Bearer ${token}` };
const clients = {
  ws: wsClient({
    url: url.replace("http", "ws"),
    webSocketImpl: WebSocket,
    connectionParams: credentials,
    retryAttempts: 0,
  }),
  sse: sseClient({ url, headers: credentials, retryAttempts: 0 }),
};

async function outcome(client, operation) {
  const results = [];
  try {
    for await (const result of client.iterate(operation)) results.push(result);
    return { results };
  } catch (error) {
    return { failure: Array.isArray(error) ? error : (error.code ?? error.response?.status) };
  }
}

const outcomes = {};
for (const [name, client] of Object.entries(clients)) {
  outcomes[name] = await Promise.all(JSON.parse(operations).map((operation) => outcome(client, operation)));
  await client.dispose();
}
console.log(JSON.stringify(outcomes));
