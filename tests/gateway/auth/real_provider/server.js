// npm's oidc-provider on a free port of loopback. It prints its issuer. Its own sign-in page takes any name.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "portal",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: [`${issuer}/back`],
    },
    { client_id: "site:hpcql", client_secret: process.env.CLIENT_SECRET, grant_types: [], response_types: [] },
  ],
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  findAccount: (context, name) => ({ accountId: name, claims: () => ({ sub: name }) }),
  issueRefreshToken: () => true,
  features: {
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      // A client asks for the resource urn:AUDIENCE:FORMAT, where FORMAT is jwt or opaque.
      getResourceServerInfo(context, resource) {
        const [, audience, accessTokenFormat] = resource.split(":");
        return { audience, accessTokenFormat, scope: "compute.read compute.create" };
      },
    },
  },
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
