// What a user has typed and not sent. It is kept in the tab's session storage, where there is one,
// so it outlasts a reload but not the tab.

export function keep(owner: string, name: string, value: unknown): void {
  const key = `onrecord:${owner}:${name}`;
  try {
    sessionStorage.removeItem(key);
    if (Array.isArray(value) ? value.length : value) sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // There is no storage, or a file is too large for it. The value is still in memory.
  }
}

export function kept<T>(owner: string, name: string): T | null {
  try {
    return JSON.parse(sessionStorage.getItem(`onrecord:${owner}:${name}`) ?? "null");
  } catch {
    return null;
  }
}

/** Two texts in one box, so that neither is lost. */
export const joined = (first: string, second: string): string =>
  first === second ? first : [first, second].filter(Boolean).join("\n\n");
