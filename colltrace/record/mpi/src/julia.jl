# Gives julia.c the function that describes a call's stack. It is built into the library as text,
# and evaluated in a module of its own, so that the program sees none of its names.

VERSION >= v"1.9" || error("exit hooks get no status")

# It runs once for each stack, which is not worth compiling for.
Base.Experimental.@compiler_options optimize=0 compile=min infer=no

const EXCEPTION_DEPTH = 32
const HIDDEN = r"^[^/].*\.jl$|/MPI(\.jl)?/(\w{5}/)?src/"  # Base's files are relative
const LIBRARY = r"/packages/\w+/\w{5}/|/stdlib/v\d"

# Those at a return address. The debug information of C libraries is not read: it can be huge.
function frames_at(address::Ptr{Cvoid})
    frames = Any[]
    for info in ccall(:jl_lookup_code_address, Any, (Ptr{Cvoid}, Cint), address, true)
        name, file, line, _, is_native = info
        is_native || push!(frames, (name, file, line))
    end
    return frames
end

function frames_at(statement::Base.InterpreterIP)
    frames = Any[]
    for frame in StackTraces.lookup(statement)  # outermost first
        pushfirst!(frames, (frame.func, frame.file, frame.line))
    end
    return frames
end

function add!(fields, values...)
    for value in values
        push!(fields, string(value), "\x1f")
    end
end

# Gives entries of these kinds, each followed by its fields:
#   r  a return address, and the top of the frame that returns to it
#   i  the top of the frame above that, which holds an interpreter's state
#   n  an address in native code, between the call and Julia
#   u  the user's file, line and function; l: the same of a package
function describe(entries, tops, depth)
    fields, shown, in_julia, ended = Any[], 0, false, false
    for at in 1:length(entries)
        entry = entries[at]
        entry isa Ptr ? add!(fields, "r", UInt(entry) + 1, tops[at]) : add!(fields, "i", tops[at])
        frames = frames_at(entry)
        in_julia |= !isempty(frames)
        in_julia || add!(fields, "n", UInt(entry))
        for (name, path, line) in frames
            file = String(path)
            ended |= name === Symbol("top-level scope")
            (line < 1 || occursin(HIDDEN, file) || shown == depth) && continue
            is_library = occursin(LIBRARY, file)
            add!(fields, is_library ? "l" : "u", file, line, name)
            shown += !is_library || shown > 0
        end
        (ended || shown == depth) && break
    end
    return string(fields...)
end

# The part of a raw backtrace from the return address `caller` on.
function describe_call(backtrace, caller, depth)
    words, objects, stack_pointers = backtrace
    entries, tops, at = Any[], Any[], 1
    for entry in Base._reformat_bt(words, objects)
        is_native = entry isa Ptr
        if !is_native  # it has several words, and precedes the native frame above its state
            sizes = UInt(words[at + 1])
            at += 2 + Int(sizes & 7) + Int(sizes >> 3 & 7)
        end
        if !isempty(entries) || (is_native && UInt(entry) + 1 == caller)
            push!(entries, entry)
            push!(tops, UInt(stack_pointers[at]))
        end
        at += is_native
    end
    return describe(entries, tops, depth)
end

function report_exception()
    exception, entries = current_exceptions()[end]
    while exception isa LoadError
        exception = exception.error
    end
    exception isa InterruptException && return
    fields = describe(entries, zeros(UInt, length(entries)), EXCEPTION_DEPTH)
    ccall(:colltrace_julia_raised, Cvoid, (Cstring, Cstring), nameof(typeof(exception)), fields)
end

# Julia exits from inside the handler that prints an uncaught exception. From 128 on, a signal did.
function note_exit(status)
    try
        0 < status < 128 && !isempty(current_exceptions()) && report_exception()
    catch  # Julia would print it
    end
end

# The hook also keeps this module from the collector, which does not see the library's pointer.
atexit(note_exit)
describe_call
