# The argument names the one fault that rank 0 makes; without one, the program is correct.
using MPI
MPI.Init(threadlevel=:multiple)  # @init
const comm = MPI.COMM_WORLD
const rank, size = MPI.Comm_rank(comm), MPI.Comm_size(comm)
does(fault) = rank == 0 && fault in ARGS

total(x) = MPI.Allreduce(sum(x), +, comm)  # @total

function solve(x)
    halo = similar(x)
    for step in 1:5
        MPI.Isend(x, comm; dest=mod(rank + 1, size), tag=step)  # MPI.jl lets its request be dropped
        MPI.Recv!(halo, comm; source=mod(rank - 1, size), tag=step)
        if step == 4 && does("logs_alone")
            println(total(x))  # @logs
        end
        step == 4 && does("throws") && error("out of bounds")  # @throws
        MPI.Bcast!(halo, comm)  # @bcast
    end
end

solve(ones(4))  # @solve

# One interpreted statement, in which the two calls have the same return addresses.
if size > 0
    total(1.0)  # @first
    total(2.0)  # @second
end

for round in 1:3  # compiled
    total(3.0)  # @loop
end

fetch(Threads.@spawn total(4.0))  # @task

# Calls from finalizers, and from a state in which the collector may run.
foreach(_ -> MPI.Comm_dup(MPI.COMM_SELF), 1:3)
GC.gc()
@static if VERSION >= v"1.12"
    relaxed() = @ccall gc_safe=true MPI_Barrier(comm::MPI.API.MPI_Comm)::Cint
    relaxed()
end

rank == 0 && println(total(5.0), " ", GC.enable(true), " ", names(Main; all=true))
rank == 0 || total(5.0)
