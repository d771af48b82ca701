! A correct exchange between two ranks, with either of the MPI modules.

program halo
#ifdef USE_mpi_f08
  use mpi_f08
  implicit none
  type(MPI_Request) :: requests(2)
#else
  use mpi
  implicit none
  integer :: requests(2)
#endif
  integer :: rank, ierr
  double precision, asynchronous :: own(4), other(4)

  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  own = rank
  call MPI_Irecv(other, 4, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, requests(1), ierr)
  call MPI_Isend(own, 4, MPI_DOUBLE_PRECISION, 1 - rank, 0, MPI_COMM_WORLD, requests(2), ierr)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, ierr)
  call MPI_Allreduce(MPI_IN_PLACE, other, 4, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierr)
  if (any(other /= 1)) error stop
  call MPI_Finalize(ierr)
end program halo
