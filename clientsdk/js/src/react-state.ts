import { useEffect, useRef, useState } from "react";

/** Holds the value of the last committed render, for effects that must use it without starting over. */
export function useCommitted<T>(value: T): { readonly current: T } {
  const committed = useRef(value);
  useEffect(() => {
    committed.current = value;
  });
  return committed;
}

/** Returns the same value until `key` changes, and then takes `fresh`. Unlike a memo, React never discards it. */
export function usePerKey<T>(key: string, fresh: T): T {
  const [held, setHeld] = useState({ key, value: fresh });
  if (held.key === key) return held.value;
  setHeld({ key, value: fresh });
  return fresh;
}

/**
 * State that is `initial` again in the very render in which `key` changes, even to an earlier one. The value is not
 * reset during that render, since React would undo this if a less urgent update were queued. It just stops counting.
 */
export function useKeyedState<T>(key: string, initial: T): [T, (change: (value: T) => T) => void] {
  const period = usePerKey(key, { initial });
  const [held, setHeld] = useState({ period, value: initial });
  const valueIn = (state: typeof held) => (state.period === period ? state.value : period.initial);
  return [valueIn(held), (change) => setHeld((last) => ({ period, value: change(valueIn(last)) }))];
}
