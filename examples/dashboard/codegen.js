// Writes src/generated/ from the gateway's SDL and this page's operations.
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { codegen } from "@graphql-codegen/core";
import * as possibleTypes from "@graphql-codegen/fragment-matcher";
import * as documentNodes from "@graphql-codegen/typed-document-node";
import * as operationTypes from "@graphql-codegen/typescript-operations";
import { parse } from "graphql";

const schema = parse(await readFile("../../schema/schema.graphql", "utf8"));
const location = "src/operations.graphql";
const documents = [{ location, document: parse(await readFile(location, "utf8")) }];
const config = { strictScalars: true, scalars: { DateTime: "string", BigInt: "number" } };

async function generate(filename, pluginMap) {
  const plugins = Object.keys(pluginMap).map((name) => ({ [name]: {} }));
  await writeFile(filename, await codegen({ filename, schema, documents, config, plugins, pluginMap }));
}

await mkdir("src/generated", { recursive: true });
await generate("src/generated/operations.ts", { operationTypes, documentNodes });
await generate("src/generated/possibleTypes.ts", { possibleTypes });
