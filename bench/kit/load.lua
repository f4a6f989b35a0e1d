-- Makes wrk's requests and checks every reply. load.py sets these arguments: a seed, how many
-- replies end the run (0: no end), how many task ids to print, a file of whole requests that each
-- end in NUL, and then every text that a good reply holds.

local random, format, find = math.random, string.format, string.find
local enough, ids_wanted, marks
local requests = {}

-- Globals, because done() reads them from the thread.
good, bad, first_bad = 0, 0, ""

function init(args)
  math.randomseed(tonumber(args[1]))
  enough, ids_wanted, marks = tonumber(args[2]), tonumber(args[3]), { unpack(args, 5) }
  for whole in io.open(args[4], "rb"):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = { whole:match("^([^@]*)@*(.*)$") }
  end
end

function request()
  local before, after = unpack(requests[random(#requests)])
  if after == "" then return before end
  -- A random UUID, as clients make them: ids in order would flatter an index.
  return format("%s%08x-%04x-4%03x-a%03x-%06x%06x%s", before, random(0, 0x7fffffff),
    random(0, 0xffff), random(0, 0xfff), random(0, 0xfff), random(0, 0xffffff), random(0, 0xffffff), after)
end

local function report(good, bad, first_bad)
  io.write(format("= good %d\n= bad %d\n= first_bad %s\n", good, bad, first_bad))
end

local function has_marks(body)
  for place = 1, #marks do
    if not find(body, marks[place], 1, true) then return false end
  end
  return true
end

function response(status, _, body)
  if status == 200 and has_marks(body) then
    good = good + 1
    if good <= ids_wanted then io.write("= id ", body:match('"id":%s*"([^"]+)"'), "\n") end
  else
    bad = bad + 1
    if bad == 1 then first_bad = status .. " " .. body:sub(1, 300):gsub("%s", " ") end
  end
  if enough > 0 and good + bad >= enough then
    -- wrk itself can only run for a time.
    report(good, bad, first_bad)
    os.exit(0)
  end
end

local worker

function setup(thread) worker = thread end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  local first = worker:get("first_bad")
  if first == "" and broken > 0 then first = "a connection broke or timed out" end
  report(worker:get("good"), worker:get("bad") + broken, first)
  io.write(format("= microseconds %d\n= p99 %d\n", summary.duration, latency:percentile(99)))
end
