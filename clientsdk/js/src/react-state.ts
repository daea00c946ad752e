import { useEffect, useRef, useState } from "react";

/** Holds the value of the last committed render, for effects that must use it without starting over. */
export function useLatest<T>(value: T): { readonly current: T } {
  const latest = useRef(value);
  useEffect(() => {
    latest.current = value;
  });
  return latest;
}

/** State that goes back to `initial` in the very render in which `key` changes. A change for another key is ignored. */
export function useKeyedState<T>(key: unknown, initial: T): [T, (change: (value: T) => T) => void] {
  const [held, setHeld] = useState({ key, value: initial });
  if (held.key !== key) setHeld({ key, value: initial });
  return [
    held.key === key ? held.value : initial,
    (change) => setHeld((last) => (last.key === key ? { key, value: change(last.value) } : last)),
  ];
}
