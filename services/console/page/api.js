const TIMEOUT_MS = 15_000;

// Resolves to the answer, or to an object with `error`.
export async function ask(path, query = {}) {
  try {
    const url = `api/v1/${path}?${new URLSearchParams(query)}`;
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    return await response.json();
  } catch {
    return { error: "the console cannot be reached" };
  }
}
