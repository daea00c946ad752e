export interface Tabs {
    readonly count: number;
    readonly onChange: (listener: (count: number) => void) => () => void;
    close(): void;
}
export declare function countTabs(name: string): Tabs;
