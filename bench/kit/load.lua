-- Makes wrk's requests and checks every reply. load.py sets these arguments:
-- seed, the state to expect, how many good replies end the run (0: no end), how many task ids to
-- print, then either "send" TEXT [CONTEXT] or "get" FILE_OF_IDS.

local random, format, find = math.random, string.format, string.find
local state, needs_artifact, enough, ids_wanted, before, after, gets

-- Globals, because done() reads them from the thread.
good, bad, first_bad = 0, 0, ""

local function post(method, params)
  local body = format('{"jsonrpc":"2.0","id":1,"method":"%s","params":%s}', method, params)
  local headers = { ["Content-Type"] = "application/json", ["A2A-Version"] = "1.0" }
  return wrk.format("POST", "/", headers, body)
end

function init(args)
  math.randomseed(tonumber(args[1]))
  state, enough, ids_wanted = args[2], tonumber(args[3]), tonumber(args[4])
  needs_artifact = state == "TASK_STATE_COMPLETED"
  if args[5] == "get" then
    gets = {}
    for id in io.lines(args[6]) do
      gets[#gets + 1] = post("GetTask", format('{"id":"%s"}', id))
    end
  else
    local slot = string.rep("@", 36)
    local context = args[7] and format(',"contextId":"%s"', args[7]) or ""
    local message = '{"message":{"messageId":"%s","role":"ROLE_USER","parts":[{"text":"%s"}]%s}}'
    before, after = post("SendMessage", format(message, slot, args[6], context)):match("^(.-)@+(.*)$")
  end
end

function request()
  if gets then return gets[random(#gets)] end
  -- A random UUID, as clients make them: ids in order would flatter an index.
  return format("%s%08x-%04x-4%03x-a%03x-%06x%06x%s", before, random(0, 0x7fffffff),
    random(0, 0xffff), random(0, 0xfff), random(0, 0xfff), random(0, 0xffffff), random(0, 0xffffff), after)
end

local function report(good, bad, first_bad)
  io.write(format("= good %d\n= bad %d\n= first_bad %s\n", good, bad, first_bad))
end

function response(status, _, body)
  if status == 200 and find(body, state, 1, true)
      and (not needs_artifact or find(body, '"artifactId"', 1, true)) then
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
