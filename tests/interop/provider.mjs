// An OpenID provider on the given port. PUT /users/SUBJECT sets someone's claims.
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";
import Provider from "oidc-provider";

const port = Number(process.argv[2]);
const users = new Map();
const provider = new Provider(`http://localhost:${port}`, {
  claims: {
    email: ["email", "email_verified"],
    profile: ["name", "groups", "realm", "https://x.example/r"],
  },
  features: { devInteractions: { enabled: false }, registration: { enabled: true } },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...users.get(sub), sub }) }),
  renderError: (context, shown) => (context.body = JSON.stringify(shown)),
});

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="sub"><button>Continue</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("sub");
  let result = { error: "access_denied" };
  if (users.has(accountId)) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer(async (request, response) => {
  const [, kind, subject] = request.url.split("/");
  if (kind === "users") {
    users.set(subject, await json(request));
    response.end();
  } else if (kind === "interaction") {
    await signIn(request, response).catch((error) => response.writeHead(400).end(String(error)));
  } else {
    serve(request, response);
  }
}).listen(port, "127.0.0.1");
