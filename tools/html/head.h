#pragma once

namespace uroce::html {

// How every page starts. The policy forbids scripts, and loading anything. The charts' colours stay
// apart for those who can't tell red from green.
inline constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6675; --line: #dde1e7; --paper: #fff;
  --bad: #c62828; --good: #1b7f45; --warn: #b25e00; --blue: #1f63c6 }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --dim: #9aa4b2; --line: #333b47;
  --paper: #151a21; --bad: #ff7b72; --good: #56d38a; --warn: #f0a840; --blue: #6cb0ff } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1040px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; margin-bottom: .2em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin-top: 1.8em; border-bottom: 1px solid var(--line) }
h3 { font-size: 1em; margin: 1.5em 0 .4em }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: 3px 14px 3px 0 }
tr + tr { border-top: 1px solid var(--line) }
th, .dim, figcaption { color: var(--dim); font-weight: normal }
code { font: .93em ui-monospace, monospace; white-space: nowrap }
a { color: var(--blue) }
.violation { color: var(--bad) } .conforms { color: var(--good) } .event { color: var(--warn) }
details { border-top: 1px solid var(--line); padding: 6px 0 } summary { cursor: pointer }
details p { margin: .4em 0 } figure { margin: 1em 0 } figcaption { font-size: .88em }
svg { width: 100%; font: 11.5px ui-monospace, monospace }
svg text { fill: var(--dim) } svg path { fill: none; stroke: var(--dim) }
svg .grid { stroke: var(--line) }
h1 + p { margin-top: 0; font-size: 1.05em } p { margin: .4em 0 } p, summary { overflow-wrap: anywhere }
pre { font: .85em/1.4 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere;
  margin: .3em 0 .8em; padding: .5em .8em; border-left: 3px solid var(--line) }
.tiles { display: flex; flex-wrap: wrap; gap: .7em; margin: 1.2em 0 }
.tiles div { border: 1px solid var(--line); border-radius: 6px; padding: .5em .9em;
  color: var(--dim); font-size: .85em; white-space: nowrap }
.tiles b { display: block; color: var(--ink); font-size: 1.5em; font-weight: 600 }
.table { overflow-x: auto; margin: 1em 0; font-size: .92em; font-variant-numeric: tabular-nums }
.number { text-align: right } tr > :last-child { padding-right: 0 }
.warning { border-left: 3px solid var(--warn); padding-left: .7em }
.c0 { color: #2a76d2 } .c1 { color: #e8871a } .c2 { color: #16a07c } .c3 { color: #d4504c }
.c4 { color: #9467d6 } .c5 { color: #3fb6e0 } .c6 { color: #d873b4 } .c7 { color: #9c9224 }
.rest { color: var(--dim); opacity: .35 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr));
  gap: 1.2em 2em; margin: 1em 0 }
.charts .chart { margin: 0 } .chart figcaption b { color: var(--ink); font-size: 1.1em; margin-right: .3em }
.chart svg { display: block; font: 11px system-ui, sans-serif; margin-top: .4em }
.chart .line { stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round;
  stroke-linecap: round }
.chart .line:hover { stroke-width: 3.5; opacity: 1 }
.chart .area { fill: currentColor; stroke: none; opacity: .12 }
.chart rect { fill: currentColor } .chart .whisker { stroke: var(--ink) }
.chart .value { fill: var(--ink) }
.legend { font-size: .8em; display: flex; flex-wrap: wrap; gap: 0 1.1em; color: var(--dim) }
.legend i { display: inline-block; width: 14px; height: 3px; margin: 0 5px 3px 0;
  background: currentColor }
svg .marks { stroke: currentColor; stroke-width: 1.5 }
svg .dots { stroke-width: 5; stroke-linecap: round }
svg .mark { stroke: var(--bad); stroke-dasharray: 4 3; stroke-width: 1.5 }
</style>
)";

}  // namespace uroce::html
