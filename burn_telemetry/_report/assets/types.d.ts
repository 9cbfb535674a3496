/** What `page.py` writes into the page, and the little of plotly.js that the page calls. */

type Setting = string | number | boolean | null;
/** By key: a value's text, and after it what it is compared by, unless that is the text. */
type Texts = Record<string, string[]>;

interface Table {
  title: string;
  columns: string[];
  rows: string[][];
}

/** Something that happened at a step. With a `name` it concerns that metric alone. */
interface Mark {
  kind: "restart" | "rewind" | "alert";
  step: number;
  name: string | null;
  text: string;
}

interface Run {
  id: string;
  name: string;
  /** Short, and different for each run. */
  label: string;
  status: string;
  rank: number | null;
  /** Why it is not ranked, or what to keep in mind about it. */
  flags: string[];
  /** By column: a value to sort and filter by, and its text. */
  cells: Record<string, [Setting, string] | undefined>;
  /** What runs are compared by: config, logging config and code. */
  details: Record<string, Texts>;
  marks: Mark[];
  /** For a run in trouble: the first cause, and the evidence. */
  trouble: { cause: string; also: string; evidence: string } | null;
  tables: Table[];
}

interface Column {
  id: string;
  title: string;
  kind: "fact" | "key" | "score" | "metric";
  shown: boolean;
  /** A percentage is filtered as it is shown, from 0 to 100. */
  unit: "%" | "s" | null;
}

interface Group {
  id: string;
  name: string;
  members: string[];
  /** The runs behind each curve of its band: one, or a job's children. */
  samples: string[][];
  cells: string[];
}

interface Verdict {
  label: string;
  name: string;
  measure: string;
  score: string;
  recipe: string;
}

/** The leaderboard of `compare`, or of `compare --over KEYS`. */
interface Ranking {
  over: string;
  heading: string;
  verdict: Verdict | null;
  notices: string[];
  columns: string[];
  groups: Group[];
}

interface Metric {
  name: string;
  unit: string | null;
  percent: boolean;
}

interface Facts {
  title: string;
  footer: string;
  over: string;
  rankings: Ranking[];
  columns: Column[];
  runs: Run[];
  metrics: Metric[];
  curveNotes: string[];
  /** For each sweep that has jobs left, the command that runs them. */
  unfinished: { jobs: number; command: string }[];
}

/** The last values that a run logged under one name at one step. */
interface Shown {
  step: number;
  values: Preview[];
  /** For each value, a larger picture if the file has one. */
  large: (string | null)[];
  leftOut: number;
  digest: number;
}

interface Preview {
  caption: string;
  image?: string;
  /** A GIF, of which `image` is the first frame. */
  video?: string;
  /** A video file, which the browser plays itself. */
  movie?: string;
  audio?: string;
  text?: string;
  table?: { columns: string[]; rows: (string | Preview)[][] };
  histogram?: { counts: number[]; edges: number[] };
}

/** All values of one name: by run, how many steps were logged, those in the file, and those it has only of other runs. */
interface Reel {
  name: string;
  runs: Record<string, { logged: number; shown: Shown[]; missing: number[] } | undefined>;
}

interface PackedCurves {
  layout: { name: string; length: number; total: number; fields: string[] }[];
  bytes: string;
}

interface Payload {
  /** Changes whenever the file is written with other content. */
  stamp: string;
  /** Unix time. */
  written: number;
  /** Seconds between updates while `report --watch` runs. */
  interval: number | null;
  facts: string;
  curves: Record<string, PackedCurves>;
  reels: Reel[];
  reelsLeftOut: number;
}

/** Exact values of a thinned curve along one axis, with the points at one x averaged. */
interface Samples {
  /** Whether these are all of its x. Otherwise they are its ends and a grid that runs share. */
  isWhole: boolean;
  /** Whether each logged point has an x of its own. */
  isDistinct: boolean;
  x: Float64Array;
  value: Float64Array;
  /** 1 where the run has logged, and 0 where the value is interpolated. */
  logged: Float64Array;
}

/** Logged points. `regular` is 1 for those kept at even distances, and 0 for extremes. */
interface Curve {
  total: number;
  fields: Record<string, Float64Array> & Record<"step" | "value" | "regular", Float64Array>;
  /** By axis. A curve that is not thinned needs none. */
  samples: Map<string, Samples>;
}

interface Report extends Facts {
  payload: Payload;
  byId: Map<string, Run>;
  curves: Map<string, Map<string, Curve>>;
}

type Bounds = { min: number | null; max: number | null };
type Filter = { values: string[] } | { except: string[] } | Bounds;

interface View {
  search: string;
  filters: [string, Filter][];
  columns: string[] | null;
  sort: string;
  descending: boolean;
  page: number;
  chosen: string[];
  over: string | null;
  axis: string;
  log: boolean;
  smoothing: number;
  zoom: [string, number, number][];
  metrics: string;
  folds: [string, boolean][];
  steps: [string, number][];
}

interface Pen {
  color: string;
  dash: string;
}

/** One drawn line. `read` describes its point at an index; `quiet` lines have no legend entry. */
interface Line {
  name: string;
  pen: Pen;
  quiet: boolean;
  x: ArrayLike<number>;
  y: ArrayLike<number>;
  read(index: number): string;
  record(index: number): (string | number)[];
  smooth?: { x: number[]; y: number[]; spread?: number[] };
  spread?: number[];
}

interface Flag {
  kind: Mark["kind"] | "non-finite";
  x: number;
  y: number;
  /** The index of the point that it stands on. */
  at: number;
  color: string;
  text: string;
}

/** All that one chart shows. */
interface Scene {
  lines: Line[];
  flags: Flag[];
  notes: string[];
  log: boolean;
  x: [number, number];
  y: [number, number];
}

declare const Plotly: {
  react(root: Element, data: object[], layout: object, config: object): Promise<unknown>;
  purge(root: Element): void;
  toImage(figure: object, options: object): Promise<string>;
};
