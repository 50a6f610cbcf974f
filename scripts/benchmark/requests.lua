-- Sends prepared requests for wrk.py. Arguments: a file of request headers, a file with the body of
-- each, the pipeline's depth, and "random" or "sequential", which sends each request once and
-- then prints "finished".
local requests, sent_count, is_sequential = {}, 0, false

local function read_file(path)
    local file = assert(io.open(path, "rb"))
    local content = file:read("*a")
    file:close()
    return content
end

function init(arguments)
    local body = read_file(arguments[2])
    for headers in read_file(arguments[1]):gmatch(".-\r\n\r\n") do
        requests[#requests + 1] = (headers .. body):rep(tonumber(arguments[3]))
    end
    is_sequential = arguments[4] == "sequential"
    print("started")
    io.flush()
end

function request()
    if not is_sequential then
        return requests[math.random(#requests)]
    end
    sent_count = sent_count + 1
    if sent_count == #requests + 1 then -- wrk uses the first call only to validate the request
        print("finished")
        io.flush()
        wrk.thread:stop()
    end
    return requests[(sent_count - 1) % #requests + 1]
end

function done(summary, latency)
    local errors = summary.errors
    print(string.format("totals %.0f %.0f %.0f %.0f %.0f %.0f", summary.requests, summary.bytes,
        summary.duration, latency:percentile(99), errors.status,
        errors.connect + errors.read + errors.write + errors.timeout))
end
