// Calls to the server.

async function checked(request) {
  const response = await request.catch(() => {
    throw new Error("The server does not answer. Is cfm view still running?");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(reply.error), { expired: response.status === 410 });
}

// The server keeps each tab's work apart under this name.
const tab = crypto.getRandomValues(new Uint32Array(2)).join("-");

export const address = (name, query = {}) => `api/${name}?${new URLSearchParams({ tab, ...query })}`;
export const bytes = async (url) => (await checked(fetch(url))).arrayBuffer();
export const get = async (name, query) => (await checked(fetch(address(name, query)))).json();

export async function post(name, body, query) {
  const options = { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) };
  return (await checked(fetch(address(name, query), options))).json();
}

// Runs `task` one at a time, and once more if it was asked for meanwhile. Replies so arrive in
// order, and a quick hand on a slider queues nothing up.
export function latest(task, onError) {
  let running = false, again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await task().catch(onError);
    }
    running = false;
  };
}
