// Runs what Relay's compiler made, and prints what its store then holds: node run.js URL TOKEN ID
import relay from "relay-runtime";

const { ConnectionHandler, Environment, Network, commitMutation, fetchQuery } = relay;
const [url, token, id] = process.argv.slice(2);
const compiled = async (name) => (await import(`./src/__generated__/operations${name}.graphql.js`)).default;

async function send({ text }, variables) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return (await fetch(url, { method: "POST", headers, body: JSON.stringify({ query: text, variables }) })).json();
}

const environment = new Environment({ network: Network.create(send) });
const record = (key) => environment.getStore().getSource().get(key);
const list = () => record(ConnectionHandler.getConnectionID("client:root", "operations_jobs"));
const listed = () => list().edges.__refs.map((edge) => record(edge).node.__ref);
const pageInfo = () => record(list().pageInfo.__ref);

await fetchQuery(environment, await compiled("ListQuery"), {}).toPromise();
const firstPage = listed();
while (pageInfo().hasNextPage) {
  await fetchQuery(environment, await compiled("PageQuery"), { cursor: pageInfo().endCursor }).toPromise();
}
await fetchQuery(environment, await compiled("JobQuery"), { id }).toPromise();
const before = { ...record(id) };
const mutation = await compiled("CancelMutation");
await new Promise((onCompleted, onError) =>
  commitMutation(environment, { mutation, variables: { id }, onCompleted, onError }),
);
const node = record("client:root")[`node(id:"${id}")`].__ref;
console.log(JSON.stringify({ firstPage, listed: listed(), node, before, after: record(id) }));
