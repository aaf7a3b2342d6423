; The contract that the schedules of `linear` share. The file that includes this one gives the type T.
(include "tiles.inc")

; For x[m, k], w[n, k] and y[m, width]. A row of `y` is a whole number of 16 bytes, and any cells past n mean nothing.
(macro (LinearContract)
  (in bias (T width) (align 16) (present (== biased 1)))
  (scalar i32 m n k width biased x_pitch w_pitch)
  (requires (<= 1 m (** 2 22)) (<= 1 n (** 2 20)) (<= 1 k x_pitch (** 2 30)) (<= k w_pitch (** 2 30))
            (<= n width (+ n 7)) (== (% width 8) 0) (== (% k 8) 0) (== (% x_pitch 8) 0) (== (% w_pitch 8) 0)
            (<= 0 biased 1))
  (ensures (y i j) (T (+ (sum l k (* (f32 (x i l)) (f32 (w j l)))) (if (== biased 1) (f32 (bias j)) 0.0)))
    (where (< j n))))

; Adds any bias to a row of `count` accumulators, in which this lane's first column is `col`.
(macro (AddBias sums count col)
  (If (== biased 1)
    (reg (packed T) pair)
    (reg f32 (added 2))
    (repeat (j count)
      (MOV pair 0)
      (If (< col (- width (* j 8))) (Load pair (at bias col) (* j 16)))
      (Widen T (added 1) (added 0) pair)
      (repeat (h 2) (repeat (e 2) (FADD (cell sums j h e) (cell sums j h e) (added e)))))))
