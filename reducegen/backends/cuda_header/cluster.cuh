namespace detail {
// A mailbox has two mbarriers and two rooms, which runs take in turn. Each block sends its words to every block.
REDUCEGEN_DEVICE u32 shared_address(const void* at) { return u32(__cvta_generic_to_shared(at)); }
REDUCEGEN_DEVICE i32 cluster_rank() { i32 r; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(r)); return r; }
REDUCEGEN_DEVICE u32 in_block(u32 address, i32 block) {
  u32 r;
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(r) : "r"(address), "r"(block));
  return r;
}
template <class... Mailboxes> REDUCEGEN_DEVICE void cluster_announce(i32 thread, Mailboxes... mailboxes) {
  if (thread == 0) {
    const u32 starts[] = {0u, shared_address(mailboxes)...};
    for (u32 at = 0; at != sizeof...(mailboxes); at++) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(starts[at + 1]) : "memory");
      asm volatile("mbarrier.init.shared::cta.b64 [%0+8], 1;" : : "r"(starts[at + 1]) : "memory");
    }
    asm volatile("fence.mbarrier_init.release.cluster;" : : : "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" : : : "memory");
}
REDUCEGEN_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" : : : "memory"); }

template <int BLOCKS, int N>
REDUCEGEN_DEVICE array<u32, BLOCKS * N> cluster_gather(i32 thread, u32* mailbox, i32 runs, array<u32, N> own) {
  const u32 turn = u32(runs) & 1u, barrier = shared_address(mailbox) + 8u * turn;
  const u32* room = mailbox + 4u + turn * u32(BLOCKS * N);
  if (thread == 0) {
    const u32 slot = shared_address(room + cluster_rank() * N);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(barrier), "n"(4 * BLOCKS * N) : "memory");
    for (int block = 0; block < BLOCKS; block++) {
      const u32 their_slot = in_block(slot, block), their_barrier = in_block(barrier, block);
      for (int at = 0; at < N; at++)
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                     : : "r"(their_slot + 4u * u32(at)), "r"(own[at]), "r"(their_barrier) : "memory");
    }
  }
  u32 has_arrived;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(has_arrived) : "r"(barrier), "r"(u32(runs) >> 1 & 1u) : "memory");
  } while (!has_arrived);
  array<u32, BLOCKS * N> all;
  for (int at = 0; at < BLOCKS * N; at++) all[at] = room[at];
  return all;
}
}  // namespace detail
