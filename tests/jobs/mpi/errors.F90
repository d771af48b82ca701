! Rank 1 receives more than it has room for, with a wildcard. For 2 ranks.
program errors
  use mpi
  implicit none
  integer :: rank, error
  real(8) :: values(4) = 0
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (rank == 0) then
    call MPI_Send(values, 4, MPI_REAL8, 1, 0, MPI_COMM_WORLD, error)
  else
    call MPI_Recv(values, 1, MPI_REAL8, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error) ! @truncated
  end if
  call MPI_Finalize(error)
end program
