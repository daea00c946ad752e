import { claimsOf } from "./token.js";

/**
 * Returns a text that is the same for two tokens if the relay treats them alike: it holds the issuer, the subject and
 * the rights. Other claims are left out, since providers add some that change with every token. Only the relay knows
 * which claim holds the rights, so all that have their shape count: lists of strings in an object, or in its JSON text.
 */
export function identityOf(token: string | undefined): string {
  const claims = claimsOf(token);
  if (!claims?.sub) return JSON.stringify([token]);
  const rights = Object.entries(claims).flatMap(([name, value]) => listsIn(value, [name]));
  return JSON.stringify([claims.iss, claims.sub, rights.sort()]);
}

function listsIn(value: unknown, path: string[]): string[] {
  if (typeof value === "string") return listsIn(parseObject(value), path);
  if (!value || typeof value !== "object" || Array.isArray(value)) return [];
  return Object.entries(value).flatMap(([name, member]) =>
    Array.isArray(member) && member.some((item) => typeof item === "string")
      ? JSON.stringify([path, name, member])
      : listsIn(member, [...path, name]),
  );
}

function parseObject(text: string): unknown {
  try {
    return text.trimStart().startsWith("{") && JSON.parse(text);
  } catch {
    return undefined;
  }
}
