; An fp16 matrix product with fp32 sums, by mma.sync from a ring of shared stages that cp.async fills far ahead.
;
; The file that includes this one gives the shape. A block has TILE_M x TILE_N cells of c, and a stage TILE_K steps
; along k. WARPS_M x WARPS_N x WARPS_K warps divide all three between them.
; TAIL says what becomes of the fetches that would start past k. With 0 they are made, as zeros, which keeps the loop
; free of branches. With 1 they are jumped over, and with 2 each copy is predicated.
; With SNAKE a warp takes its products down one column and up the next, which suits large tiles. Else it goes by rows.
(include "common.inc")

(const THREADS (* WARPS_M WARPS_N WARPS_K WARP))
(const DOWN (/ TILE_M (* WARPS_M 16)))                  ; A warp's products of 16 x 8 x 16, in each direction.
(const ACROSS (/ TILE_N (* WARPS_N 8)))
(const STEPS (/ TILE_K (* WARPS_K 16)))
(const A_ROWS (/ (* THREADS 8) TILE_K))                 ; The rows of a stage that one copy by each thread fills.
(const B_ROWS (/ (* THREADS 8) TILE_N))
(const B_START (* TILE_M TILE_K))
(const STAGE (+ B_START (* TILE_K TILE_N)))
(const HELD (- 1 (% STEPS 2)))                          ; With an even count, the last step waits for the next stage.
(const SUMS_PITCH (if (<= (* WARPS_K TILE_M (+ TILE_N 8) 4) 49_152) (+ TILE_N 8) TILE_N))

(static-assert (and (== (* DOWN WARPS_M 16) TILE_M) (== (* ACROSS WARPS_N 8) TILE_N) (== (* STEPS WARPS_K 16) TILE_K)
                    (== (% ACROSS 2) 0))
  "each warp needs whole blocks of 16 x 16 x 16")
(static-assert (and (> A_ROWS 0) (> B_ROWS 0)) "a row of a stage is longer than the block copies at once")
(static-assert (and (== (% TILE_M A_ROWS) 0) (== (% TILE_K B_ROWS) 0)) "the threads must share a stage's copies evenly")
(static-assert (in TAIL 0 1 2))
(static-assert (>= STAGES 3) "one stage is read while another lands and a third is asked for")

; Where [row, col] lies in a tile with rows of `length`. The 16-byte chunks of each 128 bytes are permuted, so
; that a matrix load has no bank conflict. Padding would do that too, but copies into padded rows are much slower.
; Rows that are 8 apart are permuted alike.
(macro (swizzled row col length)
  (+ (* row length) (^ col (& (>> (* row 8) (log2 (max (/ 64 length) 1))) (- (min length 64) 8)))))

(macro (PipelinedProduct name)
  (kernel name
    (in a (f16 m k) (align 16))
    (in b (f16 k n) (align 16))
    (out c (f16 m n) (align 4))
    (scalar i32 m n k)
    (requires (<= 1 m (** 2 30)) (<= 8 n 1_000_000) (<= 8 k (** 2 24)) (== (% n 8) 0) (== (% k 8) 0))
    (grid (cdiv m TILE_M) (cdiv n TILE_N)) (block THREADS)
    (shared tiles (f16 STAGES STAGE) dynamic) (large-shared)
    (when (> WARPS_K 1) (shared partials (f32 WARPS_K TILE_M SUMS_PITCH)))
    (ensures (c i j) (f16 (sum l k (* (f32 (a i l)) (f32 (b l j))))))
    (program
      (reg i32 first_row first_col a_row a_col b_row b_col top left layer deep line half reading writing row col)
      (reg (ptr f16) (a_next (/ TILE_M A_ROWS)) (b_next (/ TILE_K B_ROWS)) to)
      (reg (ptr shared f16) (a_to (cdiv 8 A_ROWS)) (b_to (cdiv 8 B_ROWS)) (a_from STEPS) (b_from (/ ACROSS 2)))
      (reg (fragment matrix_a 16 8 16 f16) (a_part 2 DOWN))
      (reg (fragment matrix_b 16 8 16 f16) (b_part 2 ACROSS))
      (reg (fragment accumulator 16 8 16 f32) (total DOWN ACROSS))
      (reg f16x2 pair)

      ; An address in the first stage, moved on by bytes to another stage and by elements within it.
      (macro (staged first stage further) (at (+ first stage) further))

      (macro (Copy guarded start to from inside)
        (when guarded
          (If (< start k) (CopyAsync.CG to from 16 (if inside 16 0)))
          (else (CopyAsync.CG to from 16 (if inside 16 0)))))

      ; Starts the copies into a stage. Steps past k are zeros. Rows and columns past the edge repeat the last, unused.
      (macro (Fetch stage start guarded)
        (repeat (e (/ TILE_K B_ROWS))
          (Copy guarded start (staged (b_to (% e (cdiv 8 B_ROWS))) stage (* (& (* e B_ROWS) -8) TILE_N)) (b_next e)
                (< b_row (- k (+ start (* e B_ROWS))))))
        (repeat (e (/ TILE_M A_ROWS))
          (Copy guarded start (staged (a_to (% e (cdiv 8 A_ROWS))) stage (* (& (* e A_ROWS) -8) TILE_K)) (a_next e)
                (< a_col (- k start)))))

      (macro (Commit)
        (CommitGroup)
        (repeat (e (/ TILE_K B_ROWS)) (MOV (b_next e) (at (b_next e) (* n TILE_K))))
        (repeat (e (/ TILE_M A_ROWS)) (MOV (a_next e) (at (a_next e) TILE_K))))

      ; The factors of a warp's step, in one of two sets of registers.
      (macro (Read step)
        (repeat (i DOWN)
          (LoadMatrix (a_part (% step 2) i) (staged (a_from step) reading (* i 16 TILE_K))))
        (repeat (j 0 ACROSS 2)
          (LoadMatrix.TRANS (slice (b_part (% step 2)) (* j 2) 4)
            (staged (b_from (/ j 2)) reading (* step 16 TILE_N)))))

      (macro (Multiply step)
        (repeat (turn (* DOWN ACROSS))
          (const j (if SNAKE (/ turn DOWN) (% turn ACROSS)))
          (const i (if SNAKE (if (% j 2) (- DOWN 1 (% turn DOWN)) (% turn DOWN)) (/ turn ACROSS)))
          (MMA (total i j) (a_part (% step 2) i) (b_part (% step 2) j) (total i j))))

      ; The two neighbouring sums that a lane has in the i-th 8 rows and the j-th 8 columns of its warp.
      (macro (sums i j) (slice (total (/ i 2) j) (* (% i 2) 2) 2))

      (macro (StoreSums row col)
        (repeat (i (* DOWN 2))
          (Locate to c (+ row (* i 8)) n col)
          (repeat (j ACROSS)
            (Pack pair (total (/ i 2) j (+ (* (% i 2) 2) 1)) (total (/ i 2) j (* (% i 2) 2)))
            (If (and (< (+ row (* i 8)) m) (< (+ col (* j 8)) n)) (Store to pair (* j 16))))))

      ; Adds up the sums of the warps that shared k.
      (macro (JoinSums row col)
        (reg f32 (joined 2) (more 2))
        (repeat (i (* DOWN 2))
          (repeat (j ACROSS) (Store (at partials layer (+ row (* i 8)) (+ col (* j 8))) (sums i j))))
        (Barrier)
        (MOV col (* (& tid.x (- (/ TILE_N 2) 1)) 2))
        (repeat (first 0 TILE_M (/ (* THREADS 2) TILE_N))
          (IADD row (>> tid.x (log2 (/ TILE_N 2))) first)
          (If (and (< row TILE_M) (< (+ first_row row) m) (< (+ first_col col) n))
            (Load joined (at partials 0 row col))
            (repeat (w 1 WARPS_K)
              (Load more (at partials w row col))
              (repeat (h 2) (FADD (joined h) (joined h) (more h))))
            (Pack pair (joined 1) (joined 0))
            (Locate to c (+ first_row row) n (+ first_col col))
            (Store to pair))))

      ; What this thread fetches.
      (IMUL first_row ctaid.x TILE_M)
      (IMUL first_col ctaid.y TILE_N)
      (SHR a_row tid.x (log2 (/ TILE_K 8)))
      (MOV a_col (* (& tid.x (- (/ TILE_K 8) 1)) 8))
      (SHR b_row tid.x (log2 (/ TILE_N 8)))
      (MOV b_col (* (& tid.x (- (/ TILE_N 8) 1)) 8))
      (repeat (e (/ TILE_K B_ROWS)) (Locate (b_next e) b (+ b_row (* e B_ROWS)) n (min (+ first_col b_col) (- n 8))))
      (repeat (e (/ TILE_M A_ROWS)) (Locate (a_next e) a (min (+ first_row a_row (* e A_ROWS)) (- m 1)) k a_col))
      (repeat (e (cdiv 8 A_ROWS)) (MOV (a_to e) (at tiles 0 (swizzled (+ a_row (* e A_ROWS)) a_col TILE_K))))
      (repeat (e (cdiv 8 B_ROWS))
        (MOV (b_to e) (at tiles 0 (+ B_START (swizzled (+ b_row (* e B_ROWS)) b_col TILE_N)))))
      (repeat (stage (- STAGES 1)) (Fetch (* stage STAGE 2) (* stage TILE_K) 0) (Commit))

      ; Its warp's part, and the row that it names in a matrix load.
      (MOV left (* (& (>> tid.x 5) (- WARPS_N 1)) ACROSS 8))
      (MOV top (* (& (>> tid.x (log2 (* WARP WARPS_N))) (- WARPS_M 1)) DOWN 16))
      (SHR layer tid.x (log2 (* WARP WARPS_N WARPS_M)))
      (IMUL deep layer (* STEPS 16))
      (AND line tid.x 15)
      (MOV half (* (& (>> tid.x 4) 1) 8))
      (repeat (s STEPS) (MOV (a_from s) (at tiles 0 (swizzled (+ top line) (+ deep (* s 16) half) TILE_K))))
      (repeat (j (/ ACROSS 2))
        (MOV (b_from j) (at tiles 0 (+ B_START (swizzled (+ deep line) (+ left (* j 16) half) TILE_N)))))
      (repeat (i DOWN) (repeat (j ACROSS) (Fill (total i j) 0)))

      (MOV reading 0)
      (MOV writing (* (- STAGES 1) STAGE 2))
      (WaitGroups (- STAGES 2))
      (Barrier)
      (Read 0)
      (reg i32 end ahead)
      (MOV end TILE_K)
      (Loop
        (repeat (step (- STEPS HELD))
          (when (< (+ step 1) STEPS) (Read (+ step 1)))
          (when (== step 0)
            (IADD ahead end (* (- STAGES 2) TILE_K))
            (when (== TAIL 1) (If (< ahead k) (Fetch writing ahead 0)) (else (Fetch writing ahead (== TAIL 2))))
            (Commit))
          (Multiply step))
        (when TAIL (If (>= end k) (Break)))
        (WaitGroups (- STAGES 2))
        (Barrier)
        (IADD end end TILE_K)
        (MOV writing reading)
        (MOV reading (if (== reading (* (- STAGES 1) STAGE 2)) 0 (+ reading (* STAGE 2))))
        (Read 0)
        (when HELD (Multiply (- STEPS 1)))
        (when (not TAIL) (If (>= (- end TILE_K) k) (Break))))
      (when (and HELD TAIL) (Multiply (- STEPS 1)))

      (MOV row (+ top (& (>> tid.x 2) 7)))
      (MOV col (+ left (* (& tid.x 3) 2)))
      (when (> WARPS_K 1) (JoinSums row col) (else (StoreSums (+ first_row row) (+ first_col col))))
      (WaitGroups 0))))
