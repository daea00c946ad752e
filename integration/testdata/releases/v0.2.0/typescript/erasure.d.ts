import type { Erasure } from "./types.js";
export declare const isErasedBy: ({ id, stream }: {
    id: number;
    stream: string;
}, erasure: Erasure) => boolean;
