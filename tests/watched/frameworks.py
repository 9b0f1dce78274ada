"""Healthy jobs of Hugging Face's Trainer and of Lightning, under torchrun.

Both accumulate gradients, evaluate and save checkpoints. On a GPU, their loss scaling skips steps.
"""

import os
import sys

import torch
from loop import DEVICE, Net, print_weights

RANK = int(os.environ["RANK"])
if DEVICE == "cuda":  # The ranks share one GPU.
    os.environ.update(NCCL_HOSTID=f"rank{RANK}", NCCL_SOCKET_IFNAME="lo")


def hugging_face():
    import transformers

    if DEVICE == "cuda":
        os.environ["LOCAL_RANK"] = "0"
    transformers.set_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=64, num_hidden_layers=2, **shape)
    )
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (144, 16))]
    arguments = transformers.TrainingArguments(
        "trainer",
        max_steps=12,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        gradient_checkpointing=True,
        eval_strategy="steps",
        eval_steps=4,
        save_steps=4,
        save_on_each_node=False,
        load_best_model_at_end=True,
        logging_steps=2,
        fp16=DEVICE == "cuda",
        use_cpu=DEVICE == "cpu",
        ddp_backend="nccl" if DEVICE == "cuda" else "gloo",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:12])
    if DEVICE == "cuda":
        trainer.accelerator.scaler._init_scale = 2.0**24
    trainer.train()
    assert DEVICE == "cpu" or trainer.accelerator.scaler.get_scale() < 2.0**24
    print_weights(RANK, model)


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, x, _):
            loss = torch.nn.functional.mse_loss(self.net(x), x[:, :4])
            self.log("loss", loss, sync_dist=True)
            return loss

        def validation_step(self, x, _):
            self.log("mean", self.net(x).mean(), sync_dist=True)

        def on_train_epoch_end(self):
            if self.trainer.is_global_zero:
                with torch.no_grad():
                    self.net.fc1(torch.ones(2, 16, device=self.device))

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    pl.seed_everything(0)
    module, data = Module(), torch.utils.data.DataLoader(torch.randn(288, 16), 8)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**22)
    scaling = pl.pytorch.plugins.MixedPrecision("16-mixed", DEVICE, scaler)
    devices = [torch.device(DEVICE, 0) if DEVICE == "cuda" else torch.device(DEVICE)] * 3
    pl.Trainer(
        accelerator=DEVICE,
        devices=3 if DEVICE == "cpu" else "auto",
        strategy=pl.pytorch.strategies.DDPStrategy(parallel_devices=devices),
        plugins=[scaling],
        max_epochs=2,
        accumulate_grad_batches=2,
        gradient_clip_val=1,
        logger=False,
        enable_progress_bar=False,
    ).fit(module, data, data)
    assert scaler.get_scale() < 2.0**21, "no step was skipped"
    print_weights(RANK, module)


{"hugging_face": hugging_face, "lightning": lightning}[sys.argv[1]]()
