// Prints each composer's errors for each set of subgraphs: node compose-both.js < {"SET": {"SUBGRAPH": "SDL"}}
import { readFileSync } from "node:fs";
import { composeServices as apollo } from "@apollo/composition";
import { composeServices as hive } from "@theguild/federation-composition";
import { parse } from "graphql";

function codes(compose, subgraphs) {
  const services = Object.entries(subgraphs).map(([name, sdl]) => ({ name, url: name, typeDefs: parse(sdl) }));
  const { errors, supergraphSdl } = compose(services);
  return supergraphSdl ? [] : [...new Set(errors.map((error) => error.extensions.code))];
}

const sets = Object.entries(JSON.parse(readFileSync(0, "utf8")));
const outcomes = sets.map(([name, set]) => [name, { apollo: codes(apollo, set), hive: codes(hive, set) }]);
console.log(JSON.stringify(Object.fromEntries(outcomes)));
