// Requests to the server. Addresses are relative, so that any port of a tunnel works.

const base = document.querySelector("meta[name=api]").content;

/** The server's answer to a request that it did not carry out. Other errors are the network's. */
export class Refusal extends Error {}

async function request(path, query, options) {
  const response = await fetch(`${base}/${path}?${new URLSearchParams(query)}`, options);
  if (!response.ok) throw new Refusal(await response.text());
  return response;
}

export const get = async (path, query = {}) => (await request(path, query)).json();

export async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, {}, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Fetch many pictures in one round trip. Each is a Blob, or a text that says why there is none. */
export async function pictures(path, query, signal) {
  const bytes = await (await request(path, query, { signal })).arrayBuffer();
  let at = 4 + new DataView(bytes).getUint32(0);
  return JSON.parse(new TextDecoder().decode(bytes.slice(4, at))).map((size) =>
    typeof size === "string" ? size : new Blob([bytes.slice(at, (at += size))], { type: "image/jpeg" }),
  );
}

export const explain = (error) =>
  error instanceof Refusal ? error.message : "The server does not answer.";
