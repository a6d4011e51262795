#include "tools/check/viewer.h"

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace uroce::check {
namespace {

// Past this many in all, a connection has only the frames around its findings.
constexpr size_t kMaxViewedSamples = 50'000;

constexpr char kViewerMarkup[] = R"(<style>
button { font: inherit; font-size: .88em; margin-right: .4em }
#viewer { width: min(1100px, 94vw); height: 90vh; color: inherit; background: var(--paper);
  border: 1px solid var(--line); padding: 1em; box-sizing: border-box }
#viewer[open] { display: flex; flex-direction: column }
#viewer p { margin: 0 0 .4em } #viewer svg { flex: none; cursor: grab; touch-action: none; user-select: none }
#viewer div { overflow: auto; flex: 1 } #viewer td { font: 12px ui-monospace, monospace; cursor: pointer }
#viewer td:not(:last-child) { white-space: nowrap } #viewer .chosen { background: var(--line) }
#viewer circle { fill: none; stroke: var(--ink); stroke-width: 1.5 }
</style>
<dialog id="viewer"><p><b></b></p>
<p><button id="closer">Closer</button><button id="further">Further</button><button id="all">All</button>
<button id="close">Close</button> <span class="dim">Scroll to zoom, drag to move, and click a frame.</span> LEGEND</p>
<svg viewBox="0 0 1000 300" role="img" aria-label="PSN over time"></svg>
<p class="dim" id="shown"></p><div><table></table></div></dialog>
)";

constexpr char kViewerScript[] = R"js(<script>
const lanes = JSON.parse(document.getElementById('lanes').textContent);
const viewer = document.getElementById('viewer'), svg = viewer.querySelector('svg');
const LEFT = 90, RIGHT = 970, TOP = 14, BOTTOM = 266, MOST_ROWS = 300;
const LOOKS = [['marks dots c0', 'h0'], ['marks c1', 'm-2.5 -2.5h5v5h-5z'],
               ['marks c2', 'm-3 0h6m-3 -3v6'], ['marks c3', 'm-4 -4l8 8m0 -8l-8 8']];
let lane, frames, from, to, chosen, points, dragged;

function add(parent, tag, attributes, text) {
  const child = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const name in attributes) child.setAttribute(name, attributes[name]);
  if (text !== undefined) child.textContent = text;
  return child;
}
function ticks(least, most) {
  const rough = Math.max((most - least) / 6, 1), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find(factor => power * factor >= rough);
  return Array.from({length: 8}, (_, i) => (Math.ceil(least / step) + i) * step)
      .filter(tick => tick <= most);
}
function timeText(ns) {
  const [unit, size] = [['s', 1e9], ['ms', 1e6], ['µs', 1e3]].find(each => Math.abs(ns) >= each[1])
      || ['ns', 1];
  return `${ns / size} ${unit}`;
}
const bounds = (values, margin) => {
  const least = values.reduce((a, b) => Math.min(a, b), Infinity);
  const most = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const more = Math.max((most - least) * margin, 1);
  return values.length ? [least - more, most + more] : [0, 1];
};

function draw() {
  const seen = frames.filter(frame => frame.time >= from && frame.time <= to);
  const [low, high] = bounds(seen.map(frame => frame.psn), 0.04);
  const x = time => LEFT + (RIGHT - LEFT) * (time - from) / (to - from);
  const y = psn => BOTTOM + (TOP - BOTTOM) * (psn - low) / (high - low);
  svg.replaceChildren();
  for (const psn of ticks(low, high)) {
    add(svg, 'path', {class: 'grid', d: `M${LEFT} ${y(psn)}H${RIGHT}`});
    add(svg, 'text', {x: LEFT - 8, y: y(psn) + 4, 'text-anchor': 'end'}, (lane.first + psn) & 0xFFFFFF);
  }
  for (const time of ticks(from, to)) {
    add(svg, 'path', {class: 'grid', d: `M${x(time)} ${TOP}V${BOTTOM}`});
    add(svg, 'text', {x: x(time), y: BOTTOM + 20, 'text-anchor': 'middle'}, timeText(time));
  }
  points = seen.map(frame => ({frame, x: x(frame.time), y: y(frame.psn)}));
  LOOKS.forEach(([look, shape], kind) => add(svg, 'path', {class: look, d: points
      .filter(point => point.frame.kind == kind).map(point => `M${point.x} ${point.y}${shape}`).join('')}));
  for (const point of points) {
    if (point.frame.rules) add(svg, 'path', {class: 'mark', d: `M${point.x} ${TOP}V${BOTTOM}`});
    if (point.frame == chosen) add(svg, 'circle', {cx: point.x, cy: point.y, r: 8});
  }
  list(seen);
}

function list(seen) {
  const table = viewer.querySelector('table');
  const start = Math.max(seen.indexOf(chosen) - MOST_ROWS / 2, 0);
  const rows = seen.slice(start, start + MOST_ROWS);
  document.getElementById('shown').textContent = `${rows.length} of ${seen.length} frames in view.` +
      (lane.thinned ? ' Away from findings, the page holds only a selection of the frames.' : '');
  table.replaceChildren();
  for (const frame of rows) {
    const row = add(table, 'tr', {class: frame == chosen ? 'chosen' : ''});
    row.onclick = () => { chosen = frame; draw(); };
    add(row, 'td', {}, frame.number);
    add(row, 'td', {}, timeText(frame.time));
    add(row, 'td', {class: LOOKS[frame.kind][0]}, frame.kind < 2 ? '──▶' : '◀──');
    add(row, 'td', {class: 'violation'}, frame.rules);
    add(row, 'td', {}, frame.headers);
  }
  table.querySelector('.chosen')?.scrollIntoView({block: 'nearest'});
}

function show(some) {
  [from, to] = bounds(some.map(frame => frame.time), 0.04);
  draw();
}
function zoom(factor, centre) {
  centre ??= chosen && chosen.time > from && chosen.time < to ? chosen.time : (from + to) / 2;
  if ((to - from) * factor < 4) return;
  [from, to] = [centre - (centre - from) * factor, centre + (to - centre) * factor];
  draw();
}
const place = event => new DOMPoint(event.clientX, event.clientY)
    .matrixTransform(svg.getScreenCTM().inverse());
const timeAt = event => from + (to - from) * (place(event).x - LEFT) / (RIGHT - LEFT);

svg.onwheel = event => { event.preventDefault(); zoom(event.deltaY < 0 ? 0.7 : 1 / 0.7, timeAt(event)); };
svg.onpointerdown = event => { dragged = timeAt(event); svg.setPointerCapture(event.pointerId); };
svg.onpointermove = event => {
  if (dragged === undefined) return;
  const shift = dragged - timeAt(event);
  [from, to] = [from + shift, to + shift];
  draw();
};
svg.onpointerup = event => {
  dragged = undefined;
  const at = place(event), distance = point => Math.hypot(point.x - at.x, point.y - at.y);
  const near = points.filter(point => distance(point) < 10).sort((a, b) => distance(a) - distance(b));
  if (near.length) { chosen = near[0].frame; draw(); }
};
document.getElementById('closer').onclick = () => zoom(0.5);
document.getElementById('further').onclick = () => zoom(2);
document.getElementById('all').onclick = () => show(frames);
document.getElementById('close').onclick = () => viewer.close();
for (const button of document.querySelectorAll('button[data-lane]')) {
  button.hidden = !(button.dataset.lane in lanes);
  button.onclick = () => {
    lane = lanes[button.dataset.lane];
    frames = lane.frames.map(([number, time, psn, kind, headers, rules]) =>
        ({number, time, psn, kind, headers, rules}));
    const at = frames.findIndex(frame => frame.number === button.dataset.frame);
    chosen = frames[at];
    viewer.querySelector('b').textContent = lane.name;
    viewer.showModal();
    show(chosen ? frames.slice(Math.max(at - 8, 0), at + 5) : frames);
  };
}
</script>
)js";

// The requests of one end, and the responses to them, by id.
using Lane = std::map<uint64_t, Sample>;

std::string LaneName(size_t connection, size_t end) { return absl::StrCat(connection, "-", end); }

void AddArrow(const Arrow& arrow, const Traffic& traffic, Lane& lane) {
  const roce::Headers& headers = arrow.headers;
  Sample sample{arrow.time, 0, arrow.id, Sample::Kind::kRequest, headers, arrow.payload_bytes};
  if (headers.info().Has(roce::kResponse)) {
    const bool refuses = roce::AckKindOf(headers.syndrome) != roce::AckKind::kAck;
    sample.kind = refuses ? Sample::Kind::kNak : Sample::Kind::kResponse;
  }
  // PSNs wrap, so it is placed by a neighbour.
  auto near = lane.lower_bound(arrow.id);
  if (near != lane.begin()) --near;
  const int64_t known = near != lane.end() ? near->second.psn : 0;
  sample.psn = known + headers.psn.Since(roce::Psn(traffic.first_psn + known));
  lane.emplace(arrow.id, sample);
}

std::string LanesAsJson(const Result& result) {
  std::map<std::pair<size_t, size_t>, Lane> lanes;
  size_t samples = 0;
  for (size_t i = 0; i < result.connections.size() && samples < kMaxViewedSamples; ++i) {
    for (const size_t end : {0, 1}) {
      for (const Sample& sample : result.connections[i].ends[end].traffic.samples) {
        lanes[{i, end}].emplace(sample.id, sample);
        ++samples;
      }
    }
  }
  std::map<uint64_t, std::string> rules;
  for (const Finding& finding : result.findings) {
    if (finding.ladder.empty()) continue;
    std::string& names = rules[finding.ids[0]];
    names.append(names.empty() ? "" : ", ").append(InfoOf(finding.rule).name);
    for (const Arrow& arrow : finding.ladder) {
      const size_t end = SenderOfRequest(arrow);
      AddArrow(arrow, result.connections[*finding.connection].ends[end].traffic,
               lanes[{*finding.connection, end}]);
    }
  }
  nlohmann::ordered_json json = nlohmann::ordered_json::object();
  for (const auto& [key, lane] : lanes) {
    const auto& ends = result.connections[key.first].ends;
    const Traffic& traffic = ends[key.second].traffic;
    nlohmann::ordered_json& entry = json[LaneName(key.first, key.second)];
    entry["name"] =
        "Requests of " + NameOf(ends[key.second]) + " to " + NameOf(ends[1 - key.second]);
    entry["first"] = traffic.first_psn;
    entry["thinned"] = lane.size() < traffic.packets + traffic.responses;
    for (const auto& [id, sample] : lane) {
      const auto named = rules.find(id);
      entry["frames"].push_back({LabelOf(id), sample.time.count(), sample.psn,
                                 static_cast<int>(sample.kind),
                                 Describe(sample.headers, sample.payload_bytes),
                                 named != rules.end() ? named->second : ""});
    }
  }
  return absl::StrReplaceAll(json.dump(), {{"<", "\\u003c"}});
}

}  // namespace

std::string ViewerButton(size_t connection, size_t end, uint64_t id, const std::string& label) {
  return absl::StrCat("<button hidden data-lane='", LaneName(connection, end), "' data-frame='",
                      LabelOf(id), "'>", label, "</button>");
}

std::string Viewer(const Result& result, const std::string& legend) {
  return absl::StrCat(absl::StrReplaceAll(kViewerMarkup, {{"LEGEND", legend}}),
                      "<script type='application/json' id='lanes'>", LanesAsJson(result),
                      "</script>\n", kViewerScript);
}

}  // namespace uroce::check
