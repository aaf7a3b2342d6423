; The contract and the online softmax that the schedules of attention share.
;
; The file that includes this one gives the type T, the size HEAD, CAUSAL, and the tile: TILE_Q queries by TILE_K keys.
; A warp has 16 queries. For each it keeps the `peak` of its scores so far, the `total` of their weights, and the
; weighted `sums` of the values. The last two are in units of the peak's own weight, so nothing overflows.
(include "tiles.inc")

(macro (is-pitch p) (and (<= 0 p (** 2 34)) (== (% p 8) 0)))

; For q and o of [batch, heads, queries, HEAD], and k and v of [batch, kv_heads, keys, HEAD]. So many `sharers` among
; the heads have the same keys and values.
(macro (AttentionContract)
  (scalar i32 heads queries keys sharers)
  (scalar i64 q0 q1 q2 k0 k1 k2 v0 v1 v2)
  (scalar f32 scale)
  (size batch kv_heads)
  (requires (<= 1 batch GRID_Y_MAX) (<= 1 sharers heads 4096) (<= 1 kv_heads 4096)
            (== heads (* kv_heads sharers)) (<= 1 queries (** 2 22)) (<= 1 keys (** 2 22))
            (<= (* heads queries) (** 2 31)) (< 0.0 scale) (is-pitch q0) (is-pitch q1) (is-pitch q2) (is-pitch k0) (is-pitch k1) (is-pitch k2)
            (is-pitch v0) (is-pitch v1) (is-pitch v2))
  (grid (cdiv queries TILE_Q) heads batch)
  (term (seen i) (if CAUSAL (min (+ i 1) keys) keys))
  (term (weight b h i j) (exp (* scale (sum e HEAD (* (f32 (q b h i e)) (f32 (k b (/ h sharers) j e)))))))
  (ensures (o b h i d)
    (T (/ (sum j (seen i) (* (weight b h i j) (f32 (v b (/ h sharers) j d)))) (sum j (seen i) (weight b h i j))))))

; The block's first query, and the end of the keys that it sees. The last queries see the most, so they start first.
(macro (Place top end)
  (IMUL top (- nctaid.x 1 ctaid.x) TILE_Q)
  (when CAUSAL (IMIN end keys (+ top TILE_Q)) (else (MOV end keys))))

; The first of a thread's two queries. The other is 8 further on.
(macro (query-of top) (+ top (* (>> tid.x 5) 16) (>> laneid 2)))

; Combines `value` over the four lanes that share a query.
(macro (AcrossRow op value)
  (reg f32 other)
  (repeat (step 2)
    (Shuffle.BFLY other value (<< 1 step))
    (op value value other)))

; Takes out the scores of the keys that a query does not see. Only the last tiles have any.
(macro (Mask scores top start)
  (If (> (+ start TILE_K) (if CAUSAL (min keys (+ top 1)) keys))
    (repeat (h 2)
      (reg i32 limit)
      (MOV limit (- (if CAUSAL (min keys (+ (query-of top) (* h 8) 1)) keys) start (* (& laneid 3) 2)))
      (repeat (j (/ TILE_K 8)) (repeat (e 2)
        (SEL (cell scores j h e) (cell scores j h e) -inf (< (+ (* j 8) e) limit)))))))

; Turns a tile of scores into `weights`, and brings `total` and `sums` to the units of the new peak.
(macro (Weigh weights scores peak total sums)
  (reg f32 rate highest shrink added)
  (FMUL rate scale LOG2_E)
  (repeat (h 2)
    (MOV highest -inf)
    (repeat (j (/ TILE_K 8)) (repeat (e 2) (FMAX highest highest (cell scores j h e))))
    (AcrossRow FMAX highest)
    (FMAX highest highest (peak h))
    (EX2.FTZ shrink (* (- (peak h) highest) rate))
    (MOV (peak h) highest)
    (repeat (j (/ HEAD 8)) (repeat (e 2) (FMUL (cell sums j h e) (cell sums j h e) shrink)))

    ; Fused with the subtraction, the product would leave a rounding of the peak in the exponent, and that can be huge.
    (repeat (j (/ TILE_K 8))
      (repeat (e 2)
        (EX2.FTZ (cell scores j h e) (* (- (cell scores j h e) highest) rate))
        (when (or j e) (FADD added added (cell scores j h e)) (else (MOV added (cell scores j h e)))))
      (Pack (weights (/ j 2) (+ (* (% j 2) 2) h)) (cell scores j h 1) (cell scores j h 0)))
    (FFMA (total h) (total h) shrink added)))

(macro (Normalise sums total)
  (repeat (h 2)
    (AcrossRow FADD (total h))
    (RCP.APPROX (total h) (total h))
    (repeat (j (/ HEAD 8)) (repeat (e 2) (FMUL (cell sums j h e) (cell sums j h e) (total h))))))
