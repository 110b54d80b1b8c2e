import { InMemoryCache } from "@apollo/client";
import generated from "./generated/possibleTypes";

export const cache = new InMemoryCache({
  // Which types belong to the union NativeJob and to the interface Node.
  possibleTypes: generated.possibleTypes,
  typePolicies: {
    // These have no id. Unmerged, two queries that select different parts of one would erase each other's.
    Job: {
      fields: { native: { merge: true }, reason: { merge: true }, array: { merge: true }, usage: { merge: true } },
    },
    // Keep the last event alone, not one for each list of ids that was ever followed.
    Subscription: { fields: { jobEvents: { keyArgs: false, merge: false } } },
  },
});
