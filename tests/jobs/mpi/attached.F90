! A correct use of a file and a window, with either of the MPI modules.

program attached
#ifdef USE_mpi_f08
  use mpi_f08
  implicit none
  type(MPI_File) :: file
  type(MPI_Win) :: window
#else
  use mpi
  implicit none
  integer :: file, window
#endif
  integer :: ierr
  integer(kind=MPI_ADDRESS_KIND) :: bytes = 32
  double precision, asynchronous :: own(4) = 0

  call MPI_Init(ierr)
  call MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, ierr)
  call MPI_File_write_all(file, own, 4, MPI_DOUBLE_PRECISION, MPI_STATUS_IGNORE, ierr)
  call MPI_File_close(file, ierr)
  call MPI_Win_create(own, bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, window, ierr)
  call MPI_Win_fence(MPI_MODE_NOSUCCEED, window, ierr)
  call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window, ierr)
  call MPI_Win_unlock(0, window, ierr)
  call MPI_Win_free(window, ierr)
  call MPI_Finalize(ierr)
end program attached
