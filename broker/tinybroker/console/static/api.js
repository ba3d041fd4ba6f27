// Calls to the server, and the address of each view.

export class CallError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export const UNREACHABLE = "UNREACHABLE";

/** With a `signal`, it is a view's own question: it ends with the view, and waits less long. */
export async function call(name, given = {}, signal = undefined) {
  const timeout = AbortSignal.timeout(name === "pulse" ? 8_000 : signal ? 20_000 : 90_000);
  let response, text;
  try {
    response = await fetch(new URL(`api/${name}`, location.origin + location.pathname), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(given),
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    text = await response.text();
  } catch {
    throw new CallError("the server does not answer", UNREACHABLE);
  }
  if (!response.ok) throw new CallError(text.trim() || response.statusText);
  const answer = JSON.parse(text);
  if ("error" in answer) throw new CallError(answer.error, answer.code);
  document.body.classList.toggle("read-only", answer.read_only);
  return answer.result;
}

export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}

/** A view's relative address. Names go in the query, where ".." and "/" mean nothing. */
export function address(view, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return `./${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export function param(name) {
  return new URLSearchParams(location.search).get(name) ?? "";
}

/** A whole number in the address, or null. */
export function numberParam(name) {
  return /^\d{1,15}$/.test(param(name)) ? Number(param(name)) : null;
}

/** This view's address, with some parameters changed. */
export function here(changes) {
  const params = Object.fromEntries(new URLSearchParams(location.search));
  return address(location.pathname.split("/").pop(), { ...params, ...changes });
}

export function remember(changes) {
  history.replaceState(null, "", here(changes));
}

export function go(target) {
  history.pushState(null, "", target);
  dispatchEvent(new PopStateEvent("popstate"));
}
