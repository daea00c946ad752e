export type Address = string | URL | readonly (string | URL)[];
export declare function parseAddresses(address: Address): string[];
